//! Every key of the inventory, declared once. Its check, its field in the model, the JSON Schema, the reference and
//! `validate -o json` all follow from that declaration.

mod addons;
mod cluster;
mod host;

pub use addons::*;
pub use cluster::*;
pub use host::*;

use super::syntax::{self as is, Checked};
use Shape::{Choice, List, Table, Text, Verbatim};

/// The first is the default. `none` also stands for one that kbs did not install.
pub const POD_NETWORKS: &[&str] = &["flannel", "bridge", "cilium", "calico", "none"];

pub type Check = fn(&str) -> Checked;

pub enum Shape {
    Text(Check),
    /// Text for which empty is a value, not "unset".
    TextOrEmpty(Check),
    /// Text in which `${NAME}` is not expanded.
    Verbatim(Check),
    Secret,
    /// Text that merges as TOML.
    Toml,
    Bool,
    Number(u32, u32),
    Choice(&'static [&'static str]),
    /// One item may stand for the list.
    List(&'static Shape),
    /// Keys of the user's choosing.
    Map(Check, &'static Shape),
    Table(&'static [&'static [Key]]),
    /// Text as a short form, or a table.
    Either(Check, &'static Shape),
    /// A switch, or a table.
    Or(&'static Shape, &'static Shape),
    /// A map that is passed on with its YAML types.
    FreeForm,
}

/// What happens when a key's value changes under a running cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Change {
    /// `up` applies it, with no gates between nodes.
    #[display("`up`")]
    Live,
    /// `up` applies it with restarts, a node at a time.
    #[display("`up`, rolling")]
    Roll,
    /// `up` exits 4, and names the command that applies it.
    #[display("`{_0}`")]
    Command(&'static str),
    /// It holds for a node's life. `up` exits 4, and says to drain the node and let it join again.
    #[display("`kbs drain`, then `up`")]
    Rejoin,
    /// kbs cannot apply it, and `up` exits 4. The text says what to do.
    #[display("refused: {_0}")]
    Refused(&'static str),
    /// It says what happens at this event, so nothing is due before the next one.
    #[display("at the next {_0}")]
    Next(&'static str),
    /// It only steers kbs itself, and is no state of the cluster.
    #[display("steers kbs only")]
    Steers,
    /// For a table, whose keys each have their own rule.
    #[display("")]
    ByKey,
}

pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub change: Change,
    pub required: bool,
    pub about: &'static str,
}

impl Key {
    pub(super) const fn new(name: &'static str, shape: Shape, change: Change, about: &'static str) -> Self {
        assert!(matches!(shape, Table(_)) == matches!(change, Change::ByKey), "`ByKey` is the rule of tables alone");
        Self { name, shape, change, required: false, about: about.trim_ascii_start() }
    }

    pub(super) const fn required(self) -> Self {
        Self { required: true, ..self }
    }
}

/// Declares tables of keys, each with the struct that holds their values. A key is written:
///
/// ```text
/// /// Its meaning, on one line, for the reference and the schema.
/// "name": Shape, Change => field: Type;
/// ```
///
/// The field's type reads the value (see `build::Value`), unless `= function` follows it. `required` may precede the name.
/// A key with no field is read by hand, most often by the method that `then` names, which runs last and may drop the
/// table. `and` adds fields that no one key fills, which JSON leaves out.
macro_rules! keys {
    ($(
        $(#[$attribute:meta])*
        pub struct $table:ident {$(
            #[doc = $about:literal]
            $($required:ident)? $name:literal: $shape:expr, $change:expr
            $(=> $(#[$field_attribute:meta])* $field:ident: $type:ty $(= $reader:expr)?)?;
        )*}
        $(and { $($(#[$other_attribute:meta])* pub $other:ident: $other_type:ty,)* })?
        $(then $finish:ident)?;
    )*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
        $(#[$attribute])*
        pub struct $table {
            $($(
                #[doc = $about]
                #[serde(rename = $name)]
                $(#[$field_attribute])*
                pub $field: $type,
            )?)*
            $($(
                $(#[$other_attribute])*
                #[serde(skip)]
                pub $other: $other_type,
            )*)?
        }

        impl $table {
            pub const KEYS: &[Key] = &[$(Key::new($name, $shape, $change, $about)$(.$required())?),*];
            pub const TABLE: Shape = Shape::Table(&[Self::KEYS]);
        }

        impl Value for $table {
            #[allow(unused_mut, unused_variables, reason = "a table may have no fields")]
            fn read(inherited: Option<Self>, builder: &mut Builder, node: &Node) -> Option<Self> {
                let mut table = inherited.unwrap_or_default();
                $($(if let Some(node) = node.get($name) {
                    table.$field = keys!(@read table.$field, builder, node $(, $reader)?);
                })?)*
                $(let table = table.$finish(builder, node)?;)?
                Self::KEYS.iter().all(|key| !key.required || node.string(key.name).is_some()).then_some(table)
            }
        }
    )*};
    (@read $inherited:expr, $builder:ident, $node:ident) => {
        Value::read(Some($inherited), $builder, $node).unwrap_or_default()
    };
    (@read $inherited:expr, $builder:ident, $node:ident, $reader:expr) => {
        $reader($builder, $node)
    };
}

/// What a file that declares keys needs.
pub(super) mod prelude {
    pub use super::Change::*;
    pub use super::Shape::*;
    pub use super::{COMMANDS, Key, MIGRATE, OFF, PATH, Shape};
    pub(crate) use crate::inventory::build::{Builder, Value, or};
    pub use crate::inventory::free_form::Fields;
    pub(crate) use crate::inventory::{syntax as is, tree::Node};
    pub(crate) use keys;
}

pub static ROOT: Shape = Table(&[TopKeys::KEYS, Settings::KEYS, Inventory::KEYS]);

pub const PATH: Shape = Text(is::line);
pub const OFF: Shape = Choice(&["off"]);
pub const COMMANDS: Shape = List(&Verbatim(is::script));
pub const MIGRATE: Change = Change::Command("kbs migrate");
