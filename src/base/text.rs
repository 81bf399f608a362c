//! Small helpers for text.

use console::{Alignment, measure_text_width, pad_str, strip_ansi_codes};
use itertools::Itertools;
use std::time::SystemTime;

pub const HEADER: &str = "# Written by kbs. `kbs up` undoes edits.\n";

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(<sha2::Sha256 as sha2::Digest>::digest(bytes))
}

pub fn joined<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).join(separator)
}

/// In RFC 3339, in UTC.
pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

/// Drops whatever could steer a terminal or reorder its text, keeping line breaks and tabs.
pub fn printable(text: &str) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    strip_ansi_codes(text).chars().filter(|&c| matches!(c, '\n' | '\t') || !steers(c)).collect()
}

pub fn one_line(text: &str) -> String {
    text.split_whitespace().join(" ")
}

/// One word that any shell reads as `text`. Inside single quotes, fish still reads `\`, and csh `!`.
pub fn shell_word(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:@,+".contains(c)) {
        return text.into();
    }
    let escaped = text.chars().map(|c| if "'\\!".contains(c) { format!("'\\{c}'") } else { c.into() });
    format!("'{}'", escaped.collect::<String>())
}

pub fn shell_line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    joined(words.into_iter().map(|word| shell_word(word.as_ref())), " ")
}

/// Aligned columns, each line ending in a line break. An empty header is left out.
pub fn table(header: &[&str], rows: &[Vec<String>]) -> String {
    let header = header.iter().map(|title| title.to_string()).collect_vec();
    let cells = |row: &Vec<String>| row.iter().map(|text| one_line(&printable(text))).collect_vec();
    let lines = (!header.is_empty()).then_some(&header).into_iter().chain(rows).map(cells).collect_vec();
    let width = |column: usize| lines.iter().filter_map(|line| Some(measure_text_width(line.get(column)?))).max();
    let widths = (0..).map_while(width).collect_vec();
    let padded = |line: &Vec<String>| {
        line.iter().zip(&widths).map(|(cell, &width)| pad_str(cell, width, Alignment::Left, None)).join("  ")
    };
    lines.iter().map(|line| format!("{}\n", padded(line).trim_end())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_passes_each_word_on_as_it_is() {
        let odd = ["a{1,2}", "{1..3}", "", "it's", "a\\'b", "!!", "a\nb", "~", "*", "$HOME", "A=b", "é", "^a"];
        let words: Vec<_> = odd.map(String::from).into_iter().chain((1..128).map(|c| char::from(c).into())).collect();
        for shell in ["sh", "bash"] {
            let line = format!("printf '<%s>' {}", shell_line(&words));
            let output = std::process::Command::new(shell).args(["-c", &line]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("<{}>", words.join("><")), "{shell}");
        }
    }
}
