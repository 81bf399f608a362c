//! Work that takes more than one round. A procedure is a list of stages, and one driver runs, resumes and prints any.

pub mod adopt;
pub mod authorities;
mod engine;
pub mod migrate;
pub mod outage;
pub mod readdress;
pub mod reboot;
pub mod replace;
pub mod restore;
pub mod rollback;
pub mod rotate;
pub mod up;
pub mod upgrade;

pub use engine::look::{Later, Look, Reader};
pub use engine::stage::Stage;
pub use engine::{driver, journal};

use crate::model::World;
use journal::Entry;

/// The journal reads each of these, and the simulation cuts each at every stage.
pub fn all() -> Vec<Box<dyn Procedure>> {
    vec![
        Box::<rollback::Rollback>::default(),
        Box::<outage::Stop>::default(),
        Box::<outage::Start>::default(),
        Box::<restore::Restore>::default(),
        Box::<readdress::Readdress>::default(),
        Box::<authorities::RotateCa>::default(),
        Box::<authorities::ExtendCa>::default(),
        Box::<migrate::Migrate>::default(),
        Box::<adopt::Adopt>::default(),
        Box::<upgrade::Upgrade>::default(),
        Box::<rotate::Rotate>::default(),
        Box::<reboot::Reboot>::default(),
        Box::<replace::Replace>::default(),
        Box::<up::Up>::default(),
    ]
}

/// A value holds the command's flags. Its default is the command with none.
pub trait Procedure {
    /// The command, without `kbs`.
    fn name(&self) -> &'static str;

    /// A stage plans only what is still missing, so a run that was cut off goes on by starting again from the first.
    fn stages(&self) -> Vec<Stage<'_>>;

    /// What a run that was cut off has left, by the marks that its steps write beside their changes.
    fn unfinished(&self, _: &World) -> Vec<Entry> {
        Vec::new()
    }
}
