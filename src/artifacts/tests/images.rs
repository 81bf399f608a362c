use super::server::{Login, PASSWORD};
use super::*;
use crate::artifacts::registry::{Image, Source};
use crate::inventory::Credentials;

async fn pull(site: &Site, name: &str, arch: Arch) -> anyhow::Result<Image> {
    Source::new(&site.store(), name).await?.image(arch, &no_progress()).await
}

pub(super) fn log_in(site: &mut Site, host: String, password: &str) {
    site.inventory.registry.auth =
        [(host, Credentials { username: "ci".into(), password: Secret::new(password) })].into();
}

#[tokio::test]
async fn logs_in_with_a_password_or_a_token() {
    for login in [Login::Basic, Login::Token] {
        let mut site = Site::new().await;
        let host = site.server.host.clone();
        site.server.push_image("app", "1", &["amd64", "arm64"]);
        site.server.state().login = login;

        log_in(&mut site, "example.com".into(), PASSWORD);
        fails(pull(&site, "example.com/app:1", Arch::Arm64), &format!("registry.auth for {host}")).await;
        assert!(site.server.state().requests.iter().all(|(_, authorization)| authorization.is_empty()));

        log_in(&mut site, host.clone(), "misspelt");
        assert!(!fails(pull(&site, "example.com/app:1", Arch::Arm64), "access was refused").await.contains("misspelt"));

        log_in(&mut site, host, PASSWORD);
        let image = pull(&site, "example.com/app:1", Arch::Arm64).await.unwrap();
        assert_eq!(image.blobs[2].bytes().unwrap(), b"app arm64");
    }
}

#[tokio::test]
async fn an_altered_layer_or_manifest_is_refused() {
    let site = Site::new().await;
    let digest = site.server.push_image("app", "1", &["amd64"]);
    site.server.put(&format!("/v2/app/blobs/sha256:{}", sha256("app amd64")), "app AMD64");
    fails(pull(&site, "example.com/app:1", Arch::Amd64), "checksum mismatch").await;
    site.server.put(&format!("/v2/app/manifests/{digest}"), r#"{"schemaVersion": 2, "manifests": []}"#);
    fails(pull(&site, &format!("example.com/app@{digest}"), Arch::Amd64), "checksum mismatch").await;
}

#[tokio::test]
async fn a_layer_that_breaks_off_is_pulled_again() {
    let site = Site::new().await;
    site.server.push_image("app", "1", &["amd64"]);
    let layer = format!("/v2/app/blobs/sha256:{}", sha256("base"));
    site.server.state().cut_once.push(layer.clone());
    pull(&site, "example.com/app:1", Arch::Amd64).await.unwrap();
    assert_eq!(site.server.hits(&layer), 2);
}

#[tokio::test]
async fn a_missing_tag_or_architecture_is_named() {
    let site = Site::new().await;
    site.server.push_image("app", "1", &["amd64"]);
    site.server.push_manifest("app", "single", "amd64", &[]);
    fails(pull(&site, "example.com/app:1", Arch::Arm64), "no build for linux/arm64").await;
    fails(pull(&site, "example.com/app:single", Arch::Arm64), "built for amd64, not arm64").await;
    fails(pull(&site, "example.com/app:2", Arch::Amd64), "cannot pull example.com/app:2 from 127.0.0.1").await;
}
