//! A repository's tags. oci-client hides the header `Link`, by which a registry names its next page.

use super::Source;
use crate::artifacts::http;
use anyhow::{Context, Result, ensure};
use oci_client::RegistryOperation;
use oci_client::secrets::RegistryAuth;
use reqwest::Url;
use reqwest::header::LINK;
use serde::Deserialize;
use std::collections::BTreeSet;

#[derive(Deserialize)]
struct Page {
    tags: Option<Vec<String>>,
}

/// The target in a header such as `</v2/a/tags/list?last=b>; rel="next"`.
fn next_link(header: &str) -> Option<&str> {
    let mut links = header.split('<').filter_map(|link| link.split_once('>'));
    links.find(|(_, parameters)| parameters.replace('"', "").contains("rel=next")).map(|(target, _)| target)
}

impl Source<'_> {
    pub async fn tags(&self) -> Result<BTreeSet<String>> {
        self.all_pages().await.with_context(|| format!("cannot list its versions at {}", self.host))
    }

    async fn all_pages(&self) -> Result<BTreeSet<String>> {
        let (registry, repository) = (self.reference.resolve_registry(), self.reference.repository());
        let mut first = Url::parse(&format!("{}://{registry}/v2/{repository}/tags/list", self.scheme))?;
        first.set_query(self.reference.namespace().map(|origin| format!("ns={origin}")).as_deref());
        let (mut tags, mut seen, mut next) = (BTreeSet::new(), BTreeSet::new(), Some(first.clone()));
        while let Some(url) = next {
            // Each request carries the login.
            ensure!(url.origin() == first.origin(), "the list goes on at another server; give an exact `version`");
            ensure!(seen.insert(url.clone()), "its pages form a loop; give an exact `version`");
            let (page, link) = http::retrying(|| self.page(&url)).await?;
            tags.extend(page.tags.into_iter().flatten());
            next = link.map(|link| url.join(&link)).transpose().context("the link to its next page is no URL")?;
        }
        Ok(tags)
    }

    async fn page(&self, url: &Url) -> Result<(Page, Option<String>)> {
        let token = self.client.auth(&self.reference, &self.auth, RegistryOperation::Pull).await;
        let request = self.store.client().await?.get(url.clone());
        let request = match (token.map_err(|error| self.explain(error))?, &self.auth) {
            (Some(token), _) => request.bearer_auth(token),
            (None, RegistryAuth::Basic(name, password)) => request.basic_auth(name, Some(password)),
            (None, _) => request,
        };
        let response = request.send().await.and_then(|answer| answer.error_for_status()).map_err(http::explain)?;
        let link = response.headers().get_all(LINK).iter().find_map(|header| next_link(header.to_str().ok()?));
        let link = link.map(String::from);
        Ok((serde_json::from_slice(&http::body(response).await?).context("the answer is no list of tags")?, link))
    }
}
