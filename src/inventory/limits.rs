//! Bounds that keep a mistaken inventory from exhausting time or memory.

pub const MIB: usize = 1024 * 1024;

/// The inventory and those that it includes. The limits below count all of them together.
pub const FILES: usize = 100;
/// Their text.
pub const FILE_BYTES: usize = 8 * MIB;
/// After ranges are expanded.
pub const HOSTS: usize = 20_000;
/// Keys and values, with each alias counted as what it stands for.
pub const VALUES: usize = 500_000;
/// Text, with aliases and variables expanded.
pub const EXPANDED_BYTES: usize = 32 * MIB;
/// Lists and maps inside one another.
pub const DEPTH: usize = 64;
/// An estimate of YAML tokens, made from punctuation before the parser runs.
pub const TOKENS: usize = 800_000;
/// The settings that hosts inherit, counted once for each host or group that adds its own.
pub const INHERITED_BYTES: usize = 96 * MIB;
/// All the files that an inventory names, together.
pub const NAMED_FILE_BYTES: usize = 128 * MIB;
/// Values in the hosts of `validate -o json`, where each host repeats what it inherits.
pub const JSON_VALUES: usize = 2_000_000;
/// Problems shown in one run.
pub const PROBLEMS: usize = 100;
