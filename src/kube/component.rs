//! The pieces that must all work for a cluster to be healthy.

use serde_json::Value;

pub const MANIFESTS: &str = "/etc/kubernetes/manifests/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Component {
    Etcd,
    #[strum(to_string = "kube-apiserver")]
    ApiServer,
    #[strum(to_string = "kube-controller-manager")]
    ControllerManager,
    #[strum(to_string = "kube-scheduler")]
    Scheduler,
    Kubelet,
    #[strum(to_string = "kube-proxy")]
    Proxy,
    PodNetwork,
    #[strum(to_string = "coredns")]
    Dns,
}

impl Component {
    /// The static pods of a master, in the order in which they restart.
    pub const CONTROL_PLANE: [Self; 4] = [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn manifest(self) -> String {
        format!("{MANIFESTS}{}.yaml", self.name())
    }

    /// Where a `ClusterConfiguration` keeps a static pod's settings.
    pub fn key(self) -> &'static str {
        match self {
            Self::Etcd => "etcd.local",
            Self::ApiServer => "apiServer",
            Self::ControllerManager => "controllerManager",
            Self::Scheduler => "scheduler",
            _ => "",
        }
    }

    pub fn settings(self, config: &Value) -> &Value {
        self.key().split('.').fold(config, |value, key| &value[key])
    }
}
