//! Steps, parts, consent, and the scheduler that runs them. It knows no feature.

mod consent;
pub mod converge;
mod disturbs;
mod execute;
mod part;
mod plan;
mod schedule;

pub use consent::*;
pub use disturbs::*;
pub use execute::*;
pub use part::*;
pub use plan::*;
pub use schedule::*;
