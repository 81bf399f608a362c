use super::*;
use crate::base::{Exit, Problem};
use crate::inventory::Manifest;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::io::Read;

const VERSION: Version = Version::new(1, 34, 3);
const APP: &str = "https://example.com/app.yaml";
const ARCHES: [Arch; 2] = [Arch::Amd64, Arch::Arm64];
/// Names a pause tag that the table does not, to show which of the two was used.
const KUBEADM: &str = "#!/bin/sh\n[ \"$*\" = 'config images list --kubernetes-version v1.34.3' ] || exit 1\n\
                       echo registry.k8s.io/pause:9.9; echo registry.k8s.io/etcd:3.6.5-0\n";

async fn stocked_site(kubeadm: &str) -> Site {
    use Component::*;
    let mut site = Site::new().await;
    site.inventory.version = Some("1.34.3".parse().unwrap());

    site.inventory.manifests = vec![Manifest::Url { url: APP.into(), sha256: None }];
    site.inventory.charts = vec![remote_chart(Some("https://example.com"), "web", None)];
    let runtime = [(Containerd, CONTAINERD), (ContainerdStatic, CONTAINERD), (Runc, RUNC), (CniPlugins, CNI_PLUGINS)];
    for arch in ARCHES {
        site.publish(&Artifact { component: Kubeadm, version: VERSION, arch }, kubeadm);
        for (component, version) in runtime.into_iter().chain([(Kubelet, VERSION), (Kubectl, VERSION), (Helm, HELM)]) {
            let artifact = Artifact { component, version, arch };
            site.publish(&artifact, &artifact.to_string());
        }
    }
    site.publish(&Artifact { component: Etcd, version: Version::new(3, 6, 5), arch: Arch::Amd64 }, "etcd");
    site.server.put("/example.com/app.yaml", "spec: {containers: [{image: example.com/app:1}]}");
    site.server.put("/example.com/index.yaml", "entries: {web: [{version: 1.0.0, urls: [web.tgz]}]}");
    site.server.put("/example.com/web.tgz", "chart");
    let own =
        ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"].map(|name| (name, "v1.34.3"));
    let others = [("pause", "9.9"), ("pause", "3.10.1"), ("etcd", "3.6.5-0"), ("coredns/coredns", "v1.12.1")];
    for (name, tag) in own.into_iter().chain(others).chain([("app", "1"), ("extra", "latest")]) {
        site.server.push_image(name, tag, &["amd64", "arm64"]);
    }
    site
}

fn request(site: &Site, arches: &[Arch], image: &str) -> BundleRequest {
    let (path, os_packages) = (site.folder.path().join("site.bundle"), vec!["haproxy".into()]);
    BundleRequest { path, arches: arches.into(), images: vec![image.into()], os_packages }
}

async fn write(site: &Site, request: &BundleRequest) -> anyhow::Result<BundleSummary> {
    write_bundle(&site.store(), &site.inventory, request, &|_| no_progress()).await
}

fn untar(bytes: &[u8]) -> BTreeMap<String, String> {
    let unpack = |entry: std::io::Result<tar::Entry<_>>| {
        let (mut entry, mut text) = (entry.unwrap(), String::new());
        entry.read_to_string(&mut text).unwrap();
        (entry.path().unwrap().display().to_string(), text)
    };
    tar::Archive::new(bytes).entries().unwrap().map(unpack).collect()
}

#[tokio::test]
async fn a_bundle_serves_everything_with_no_network() {
    let site = stocked_site("not a program").await;
    let request = request(&site, &ARCHES, "example.com/extra");
    let summary = write(&site, &request).await.unwrap();
    assert_eq!((summary.files.len(), summary.images.len()), (17, 9));
    assert_eq!(summary.size, fs::metadata(&request.path).unwrap().len());
    for warning in ["the images of the chart", "come from a table", "etcd 3.6.5 for arm64"] {
        assert!(summary.warnings.iter().any(|found| found.contains(warning)), "{:?}", summary.warnings);
    }

    site.server.state().requests.clear();
    let store = site.store_with(Some(&request.path)).unwrap();
    let runc = Artifact { component: Component::Runc, version: RUNC, arch: Arch::Arm64 };
    assert_eq!(store.resolve("1.34".parse().unwrap()).await.unwrap(), VERSION);
    assert_eq!(read(store.file(&runc, None, no_progress()).await).await, runc.to_string().as_bytes());
    assert_eq!(read(store.chart(&site.inventory.charts[0]).await).await, b"chart");
    assert!(store.text(APP, None).await.unwrap().contains("app:1"));
    fails(store.text(APP, Some(&sha256("other"))), "checksum mismatch").await;
    fails(store.resolve("1.35".parse().unwrap()), "the bundle holds 1.34.3").await;
    fails(store.text("https://example.com/other.yaml", None), "run `kbs bundle` again").await;
    fails(store.file(&Artifact { version: VERSION, ..runc }, None, no_progress()), "does not hold runc 1.34.3").await;

    let layout = untar(&read(store.images(Arch::Arm64).await).await);
    let blob =
        |descriptor: &Value| &layout[&format!("blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"))];
    let index: Value = serde_json::from_str(&layout["index.json"]).unwrap();
    assert_eq!(index["manifests"].as_array().unwrap().len(), summary.images.len());
    for (descriptor, name) in index["manifests"].as_array().unwrap().iter().zip(&summary.images) {
        assert_eq!(descriptor["annotations"]["io.containerd.image.name"], **name);
        let manifest: Value = serde_json::from_str(blob(descriptor)).unwrap();
        assert!(blob(&manifest["config"]).contains("arm64") && blob(&manifest["layers"][1]).ends_with(" arm64"));
    }
    assert_eq!(site.server.state().requests, []);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn kubeadm_names_its_own_images() {
    let site = stocked_site(KUBEADM).await;
    let summary = write(&site, &request(&site, &[], "example.com/app:1")).await.unwrap();
    let expected = ["example.com/app:1", "registry.k8s.io/etcd:3.6.5-0", "registry.k8s.io/pause:9.9"];
    assert_eq!(Vec::from_iter(summary.images), expected, "{:?}", summary.warnings);
}

#[tokio::test]
async fn a_failed_run_keeps_the_older_bundle_and_an_altered_one_is_refused() {
    let site = stocked_site(KUBEADM).await;
    let good = request(&site, &[], "example.com/extra");
    write(&site, &good).await.unwrap();
    let mut bytes = fs::read(&good.path).unwrap();
    fails(site.store_with(Some(&good.path)).unwrap().images(Arch::Arm64), "does not hold images for arm64").await;

    fails(write(&site, &request(&site, &[], "example.com/missing")), "cannot pull example.com/missing").await;
    assert_eq!(fs::read(&good.path).unwrap(), bytes);
    assert_eq!(fs::read_dir(&site.folder).unwrap().count(), 2, "only the cache and the bundle");

    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&good.path, bytes).unwrap();
    fails(async { site.store_with(Some(&good.path)) }, "truncated or altered").await;
}

#[tokio::test]
async fn a_bad_request_is_a_usage_error_before_any_download() {
    let site = Site::new().await;
    let nowhere = BundleRequest { path: site.folder.path().join("no/bundle"), ..request(&site, &[], "app") };
    for request in [request(&site, &[], "Not An Image"), nowhere] {
        assert_eq!(Problem::from_error("bundle", &write(&site, &request).await.unwrap_err()).exit, Exit::Usage);
    }
    assert_eq!(site.server.state().requests, []);
}
