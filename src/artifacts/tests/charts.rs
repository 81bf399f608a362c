use super::images::log_in;
use super::server::{Login, PASSWORD};
use super::*;

const CHART: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
const TAGS: &str = "/v2/charts/web/tags/list";

#[tokio::test]
async fn a_repositorys_chart_is_chosen_and_checked() {
    let site = Site::new().await;
    let index = format!(
        "entries:\n  web:\n  - {{version: 1.0.0, urls: [web-1.tgz], digest: {}}}\n  \
         - {{version: 2.0.0, urls: ['https://cdn.example.com/web-2.tgz']}}\n  \
         - {{version: 0.1.0, urls: [web-1.tgz], digest: {}}}\n",
        sha256("one"),
        sha256("other")
    );
    site.server.put("/example.com/charts/index.yaml", &index);
    site.server.put("/example.com/charts/web-1.tgz", "one");
    site.server.put("/cdn.example.com/web-2.tgz", "two");
    let (store, chart) = (site.store(), |version| remote_chart(Some("https://example.com/charts/"), "web", version));
    assert_eq!(read(store.chart(&chart(Some("1.0.0"))).await).await, b"one");
    assert_eq!(read(store.chart(&chart(None)).await).await, b"two");
    fails(store.chart(&chart(Some("0.1.0"))), "checksum mismatch").await;
    let pinned = |version, content| Chart { sha256: Some(sha256(content)), ..chart(Some(version)) };
    assert_eq!(read(store.chart(&pinned("0.1.0", "one")).await).await, b"one");
    fails(store.chart(&pinned("1.0.0", "three")), "checksum mismatch").await;
    fails(store.chart(&chart(Some("3.0.0"))), "the newest is 2.0.0").await;
}

#[tokio::test]
async fn a_chart_comes_from_a_registry() {
    let site = Site::new().await;
    site.server.push_manifest("charts/web", "1.0.0", "", &[(CHART, "one")]);
    site.server.push_manifest("charts/web", "1.1.0_b2", "", &[("provenance", "signed"), (CHART, "two")]);
    site.server.push_manifest("charts/web", "image", "amd64", &[]);
    site.server.put("/v2/charts/web/tags/list", r#"{"name": "charts/web", "tags": ["1.0.0", "1.1.0_b2", "image"]}"#);
    let store = site.store();
    for (chart, expected) in [
        (remote_chart(None, "oci://example.com/charts/web", None), b"two"),
        (remote_chart(None, "oci://example.com/charts/web", Some("1.1.0+b2")), b"two"),
        (remote_chart(None, "oci://example.com/charts/web:1.0.0", None), b"one"),
        (remote_chart(Some("oci://example.com/charts"), "web", Some("1.0")), b"one"),
    ] {
        assert_eq!(read(store.chart(&chart).await).await, expected);
    }
    fails(store.chart(&remote_chart(None, "oci://example.com/charts/web:image", None)), "not a Helm chart").await;
}

#[tokio::test]
async fn an_exact_version_is_pulled_with_no_list_of_tags() {
    let site = Site::new().await;
    let (store, chart) = (site.store(), |version| remote_chart(None, "oci://example.com/charts/web", Some(version)));
    for version in ["1.0.0", "v1.1.0", "2.0.0-rc.1+b2"] {
        site.server.push_manifest("charts/web", &version.replace('+', "_"), "", &[(CHART, version)]);
        assert_eq!(read(store.chart(&chart(version)).await).await, version.as_bytes());
    }
    assert_eq!(site.server.hits(TAGS), 0);
    fails(store.chart(&chart("3.0.0")), "cannot pull example.com/charts/web:3.0.0").await;
    site.server.put(TAGS, r#"{"tags": ["1.0.0", "v1.1.0"]}"#);
    assert_eq!(read(store.chart(&chart("1.1.0")).await).await, b"v1.1.0");
    fails(store.chart(&chart("3.0.0")), "the newest is 1.1.0").await;
}

#[tokio::test]
async fn tags_are_paged_by_the_registrys_link() {
    let mut site = Site::new().await;
    let host = site.server.host.clone();
    log_in(&mut site, host, PASSWORD);
    site.server.push_manifest("charts/web", "2.0.0", "", &[(CHART, "two")]);
    site.server.put(TAGS, r#"{"tags": ["1.0.0"]}"#);
    site.server.put("/v2/more", r#"{"tags": ["2.0.0"]}"#);
    let link = |path: &str, header: &str| site.server.state().links.insert(path.into(), header.into());
    let (store, chart) = (site.store(), remote_chart(None, "oci://example.com/charts/web", None));
    link(TAGS, r#"</v2/other>; rel="prev", </v2/more?last=b3BhcXVl>; rel="next""#);
    for login in [Login::Open, Login::Basic, Login::Token] {
        site.server.state().login = login;
        assert_eq!(read(store.chart(&chart).await).await, b"two");
    }
    assert_eq!((site.server.hits(TAGS), site.server.hits("/v2/more")), (3, 3));
    link("/v2/more", "<more?last=b3BhcXVl>; rel=next");
    fails(store.chart(&chart), "form a loop").await;
    link("/v2/more", "<http://127.0.0.1:1/v2/more>; rel=next");
    fails(store.chart(&chart), "at another server").await;
}

#[tokio::test]
async fn a_packed_local_chart_is_passed_on_unchanged() {
    let site = Site::new().await;
    let local = |path| Chart { source: ChartSource::Local(path), ..remote_chart(None, "", None) };
    let (folder, file) = (site.folder.path().join("web"), site.folder.path().join("web.tgz"));
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("Chart.yaml"), "name: web").unwrap();
    let packed = read(site.store().chart(&local(folder)).await).await;
    std::fs::write(&file, &packed).unwrap();
    assert_eq!(read(site.store().chart(&local(file)).await).await, packed);
}

#[tokio::test]
async fn a_release_stays_at_its_version_until_the_inventory_names_another() {
    let site = Site::new().await;
    let versions = ["1.2.0", "1.2.9", "2.0.0"];
    let entries = versions.map(|version| format!("{{version: {version}, urls: [{version}.tgz]}}")).join(", ");
    site.server.put("/example.com/index.yaml", &format!("entries: {{web: [{entries}]}}"));
    versions.iter().for_each(|version| site.server.put(&format!("/example.com/{version}.tgz"), version));
    let (store, chart) = (site.store(), |version| remote_chart(Some("https://example.com"), "web", version));
    let running = |name: &str, version: &str| Edition { name: name.into(), version: version.into() };
    for (chart, name, expected) in [
        (chart(None), "web", "1.2.0"),
        (chart(Some("1.2")), "web", "1.2.0"),
        (chart(Some("1.2.9")), "web", "1.2.9"),
        (chart(Some("2")), "web", "2.0.0"),
        (chart(None), "another", "2.0.0"),
        (Chart { sha256: Some(sha256("1.2.0")), ..chart(None) }, "web", "1.2.0"),
        (Chart { sha256: Some(sha256("2.0.0")), ..chart(None) }, "web", "2.0.0"),
    ] {
        assert_eq!(read(store.chart_over(&chart, Some(&running(name, "1.2.0"))).await).await, expected.as_bytes());
    }
    fails(store.chart_over(&chart(None), Some(&running("web", "1.0.0"))), "stays at 1.0.0").await;
}
