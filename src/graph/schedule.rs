//! Starts each step as soon as its dependencies and the limit on hosts allow.

use super::Step;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    Done,
    Failed,
    Skipped,
}

/// Runs `start(index)` for each step that is not skipped. Those of the cluster as a whole do not count as a host.
/// Dropping the future drops the running steps.
pub async fn run_graph<F, Fut>(steps: &[Step], hosts_at_once: usize, start: F) -> Vec<Ended>
where
    F: Fn(usize) -> Fut,
    Fut: Future<Output = bool>,
{
    let mut schedule = Schedule::new(steps, hosts_at_once);
    let mut running = FuturesUnordered::new();
    loop {
        for index in schedule.take_startable() {
            let work = start(index);
            running.push(async move { (index, work.await) });
        }
        match running.next().await {
            Some((index, ok)) => schedule.end(index, ok),
            None => return schedule.ended,
        }
    }
}

struct Schedule<'a> {
    steps: &'a [Step],
    hosts_at_once: usize,
    dependents: Vec<Vec<usize>>,
    open_dependencies: Vec<usize>,
    ended: Vec<Ended>,
    /// Steps whose dependencies have ended since the last `take_startable`.
    ready: Vec<usize>,
    /// How many steps each busy host runs.
    busy: HashMap<usize, usize>,
    /// The ready steps of each host that waits for a place.
    queued: HashMap<usize, Vec<usize>>,
    /// The same steps in order, each with its host.
    queue: BTreeMap<usize, usize>,
}

impl<'a> Schedule<'a> {
    fn new(steps: &'a [Step], hosts_at_once: usize) -> Self {
        let mut dependents = vec![Vec::new(); steps.len()];
        for (index, step) in steps.iter().enumerate() {
            for &dependency in step.needs.iter().chain(&step.after) {
                assert!(dependency < index, "step {index} depends on step {dependency}, which is not earlier");
                dependents[dependency].push(index);
            }
        }
        let open_dependencies: Vec<_> = steps.iter().map(|step| step.needs.len() + step.after.len()).collect();
        Self {
            steps,
            hosts_at_once: hosts_at_once.max(1),
            dependents,
            ready: (0..steps.len()).filter(|&index| open_dependencies[index] == 0).collect(),
            open_dependencies,
            ended: vec![Ended::Skipped; steps.len()],
            busy: HashMap::new(),
            queued: HashMap::new(),
            queue: BTreeMap::new(),
        }
    }

    fn take_startable(&mut self) -> Vec<usize> {
        let mut startable = Vec::new();
        for index in self.ready.drain(..) {
            if let Some(host) = self.steps[index].host {
                let Some(running) = self.busy.get_mut(&host) else {
                    self.queued.entry(host).or_default().push(index);
                    self.queue.insert(index, host);
                    continue;
                };
                *running += 1;
            }
            startable.push(index);
        }
        while self.busy.len() < self.hosts_at_once
            && let Some((_, host)) = self.queue.pop_first()
        {
            let admitted = self.queued.remove(&host).unwrap_or_default();
            self.busy.insert(host, admitted.len());
            for index in admitted {
                self.queue.remove(&index);
                startable.push(index);
            }
        }
        startable.sort_unstable();
        startable
    }

    fn end(&mut self, index: usize, ok: bool) {
        self.ended[index] = if ok { Ended::Done } else { Ended::Failed };
        if let Some(host) = self.steps[index].host
            && let Some(running) = self.busy.get_mut(&host)
        {
            *running -= 1;
            if *running == 0 {
                self.busy.remove(&host);
            }
        }
        // A step is skipped only once all that it waits for has ended, so a chain of `after` stays serial
        // when a link in its middle is skipped.
        let mut settled = vec![index];
        while let Some(index) = settled.pop() {
            for &dependent in &self.dependents[index] {
                self.open_dependencies[dependent] -= 1;
                if self.open_dependencies[dependent] > 0 {
                    continue;
                }
                if self.steps[dependent].needs.iter().all(|&need| self.ended[need] == Ended::Done) {
                    self.ready.push(dependent);
                } else {
                    settled.push(dependent);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::{Config, RngSeed};
    use std::cell::RefCell;
    use std::collections::BTreeSet;
    use std::rc::Rc;
    use std::task::{Context, Poll, Waker};
    use tokio::sync::oneshot;

    /// Each step's host, `needs` and `after`.
    fn graphs() -> impl Strategy<Value = Vec<(Option<usize>, Vec<Index>, Vec<Index>)>> {
        let edges = || prop::collection::vec(any::<Index>(), 0..3);
        prop::collection::vec((prop::option::weighted(0.85, 0..6usize), edges(), edges()), 0..30)
    }

    /// The rules restated by brute force: marks what is skipped, and adds to `running` what must start.
    fn model(steps: &[Step], limit: usize, ended: &mut [Option<Ended>], running: &mut BTreeSet<usize>) {
        for (index, step) in steps.iter().enumerate() {
            if ended[index].is_some() || step.needs.iter().chain(&step.after).any(|&other| ended[other].is_none()) {
                continue;
            }
            let busy: BTreeSet<_> = running.iter().filter_map(|&other| steps[other].host).collect();
            if step.needs.iter().any(|&need| ended[need] != Some(Ended::Done)) {
                ended[index] = Some(Ended::Skipped);
            } else if step.host.is_none_or(|host| busy.contains(&host) || busy.len() < limit) {
                running.insert(index);
            }
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn runs_exactly_what_the_rules_allow(
            shape in graphs(),
            limit in 1..4usize,
            endings in prop::collection::vec((any::<Index>(), prop::bool::weighted(0.85)), 31),
        ) {
            let earlier = |edges: Vec<Index>, at| edges.into_iter().filter(move |_| at > 0).map(move |edge| edge.index(at));
            let step = |(at, (host, needs, after))| Step { host, ..Step::default() }.needs(earlier(needs, at)).after(earlier(after, at));
            let steps: Vec<_> = shape.into_iter().enumerate().map(step).collect();
            let running = RefCell::new(BTreeMap::new());
            let mut graph = Box::pin(run_graph(&steps, limit, |index| {
                let (end, ended) = oneshot::channel();
                assert!(running.borrow_mut().insert(index, end).is_none());
                async move { ended.await.unwrap() }
            }));
            let (mut ended, mut expected) = (vec![None; steps.len()], BTreeSet::new());
            let mut result = None;
            for (pick, ok) in endings {
                model(&steps, limit, &mut ended, &mut expected);
                if let Poll::Ready(all) = graph.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                    result = Some(all);
                    break;
                }
                prop_assert_eq!(&running.borrow().keys().copied().collect::<BTreeSet<_>>(), &expected);
                let index = *expected.iter().nth(pick.index(expected.len())).unwrap();
                expected.remove(&index);
                ended[index] = Some(if ok { Ended::Done } else { Ended::Failed });
                running.borrow_mut().remove(&index).unwrap().send(ok).unwrap();
            }
            prop_assert!(result.is_some());
            prop_assert_eq!(result, ended.into_iter().collect::<Option<Vec<_>>>());
        }
    }

    #[tokio::test]
    async fn a_failure_skips_a_very_long_chain() {
        let link = |at: usize| Step { host: Some(at), ..Step::default() }.needs(at.checked_sub(1));
        let steps: Vec<_> = (0..100_000).map(link).collect();
        let ended = run_graph(&steps, 0, |index| async move { index == 0 }).await;
        assert_eq!(ended[..2], [Ended::Done, Ended::Failed]);
        assert!(ended[2..].iter().all(|&end| end == Ended::Skipped));
    }

    #[test]
    fn dropping_the_graph_drops_its_steps() {
        let held = Rc::new(());
        let steps = [Step::default(), Step::default()];
        let mut graph = Box::pin(run_graph(&steps, 1, |_| {
            let held = held.clone();
            async move {
                let _held = held;
                std::future::pending().await
            }
        }));
        assert!(graph.as_mut().now_or_never().is_none());
        assert_eq!(Rc::strong_count(&held), 3);
        drop(graph);
        assert_eq!(Rc::strong_count(&held), 1);
    }
}
