//! Why a pod is still on its node after an eviction, and what would help.

use super::losses::{is_alive, is_evicted, label};
use crate::base::joined;
use crate::kube::Kube;
use crate::kube::selector::selects;
use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget as Budget;

/// The finalizer of every Job's pod, which goes once the pod has stopped.
const UNTIL_STOPPED: &str = "batch.kubernetes.io/job-tracking";

pub async fn on(kube: &Kube, node: &str, ignore_budgets: bool) -> Result<Vec<String>> {
    let pods: Vec<Pod> = kube.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName={node}")).await?;
    let budgets = if ignore_budgets { Vec::new() } else { kube.list("/apis/policy/v1/poddisruptionbudgets").await? };
    Ok(pods.iter().filter_map(|pod| of(pod, &budgets)).collect())
}

/// `budgets` are those that the eviction heeded.
pub fn of(pod: &Pod, budgets: &[Budget]) -> Option<String> {
    let (metadata, shown) = (Some(&pod.metadata).filter(|_| is_evicted(pod))?, label(pod));
    let (namespace, name) = (metadata.namespace.as_ref()?, metadata.name.as_ref()?);
    if metadata.deletion_timestamp.is_some() {
        let runs = pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"));
        let finalizers = metadata.finalizers.iter().flatten().filter(|name| !runs || *name != UNTIL_STOPPED);
        return Some(match finalizers.collect::<Vec<_>>().as_slice() {
            [] => format!("the pod {shown} has not stopped yet. Give it time with a longer --timeout"),
            finalizers => format!(
                "the finalizer {} holds the pod {shown}. Mend the controller that should remove it, or skip its work with \
                 `kubectl -n {namespace} patch pod {name} --type=merge -p '{{\"metadata\":{{\"finalizers\":null}}}}'`",
                joined(finalizers, ", ")
            ),
        });
    }
    let labels = metadata.labels.clone().unwrap_or_default();
    let covers = |budget: &&Budget| {
        let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
        is_alive(pod)
            && budget.metadata.namespace == metadata.namespace
            && selector.is_some_and(|it| selects(it, &labels))
    };
    let names: Vec<_> = budgets.iter().filter(covers).filter_map(|budget| budget.metadata.name.as_ref()).collect();
    Some(match names.as_slice() {
        [] => return None,
        [budget] => format!(
            "the disruption budget {namespace}/{budget} holds the pod {shown}. Make room for the pods elsewhere, or pass a \
             longer --timeout, or --ignore-budgets"
        ),
        [.., last] => format!(
            "the disruption budgets {} overlap: each selects the pod {shown}, and Kubernetes evicts no pod that has more than \
             one. Change their selectors, or remove one, as with `kubectl -n {namespace} delete pdb {last}`",
            joined(names.iter().map(|budget| format!("{namespace}/{budget}")), " and ")
        ),
    })
}
