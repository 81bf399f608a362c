//! What kubeadm makes of a `ClusterConfiguration`, as far as the planner reads it.

use kbs::base::Version;
use kbs::cluster::control_plane::{Rendering, Renderings};
use kbs::kube::Component;
use kbs::model::{Machine, World};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::net::IpAddr;

fn pod(component: Component, config: &Value, address: IpAddr, version: Version) -> Value {
    let (name, settings) = (component.name(), component.settings(config));
    let list = |key: &str| settings[key].as_array().into_iter().flatten();
    let mut metadata = json!({"name": name, "namespace": "kube-system"});
    let own = match component {
        Component::Etcd => format!("--listen-peer-urls=https://{address}:2380"),
        Component::ApiServer => {
            let endpoint = format!("{address}:6443");
            metadata["annotations"] =
                json!({"kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint": endpoint});
            let external = config["etcd"]["external"]["endpoints"][0].as_str();
            format!("--etcd-servers={}", external.unwrap_or("https://127.0.0.1:2379"))
        }
        _ => "--leader-elect=true".into(),
    };
    let flag = |flag: &Value| Some(format!("--{}={}", flag["name"].as_str()?, flag["value"].as_str()?));
    let command: Vec<_> = [name.into(), own].into_iter().chain(list("extraArgs").filter_map(flag)).collect();
    let container = json!({"command": command, "image": format!("registry.k8s.io/{name}:v{version}"), "name": name});
    let mut pod = json!({"kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}});
    if list("extraEnvs").next().is_some() {
        pod["spec"]["containers"][0]["env"] = settings["extraEnvs"].clone();
    }
    if list("extraVolumes").next().is_some() {
        let volume = |volume: &Value| json!({"name": volume["name"], "hostPath": {"path": volume["hostPath"]}});
        pod["spec"]["volumes"] = list("extraVolumes").map(volume).collect();
    }
    pod
}

pub fn written(config: &Value, address: IpAddr, version: Version) -> BTreeMap<Component, Value> {
    Component::CONTROL_PLANE.map(|component| (component, pod(component, config, address, version))).into()
}

/// Each master's dry run.
pub fn renderings(world: &World) -> Renderings {
    let render = |machine: &Machine| {
        let (address, version) = (machine.address()?, machine.facts.api_version()?);
        let [wanted, before] =
            [&world.spec.config, &world.cluster?.config].map(|config| written(config, address, version));
        Some((machine.index, Ok(Rendering { wanted, before, ..Rendering::default() })))
    };
    world.members().filter(|machine| machine.is_master()).filter_map(render).collect()
}
