//! What the operator must agree to. It travels on the step that destroys, so no path to that step skips it.

use itertools::Itertools;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Consent {
    act: &'static str,
    /// A host, a node, a device or a pod.
    pub subject: String,
    /// Follows the subject as it is, so it starts with a space or a comma.
    outcome: &'static str,
}

impl Consent {
    pub fn new(act: &'static str, subject: impl Into<String>, outcome: &'static str) -> Self {
        Self { act, subject: subject.into(), outcome }
    }

    /// One line for each kind of act, however many hosts it meets.
    pub fn lines<'a>(all: impl IntoIterator<Item = &'a Self>) -> Vec<String> {
        let (all, kind) = (Vec::from_iter(all), |consent: &Self| (consent.act, consent.outcome));
        let line = |(act, outcome)| {
            let subjects = all.iter().filter(|one| kind(one) == (act, outcome)).map(|one| &one.subject).join(", ");
            format!("{act} {subjects}{outcome}")
        };
        all.iter().map(|one| kind(one)).unique().map(line).collect()
    }
}
