//! HTTP from the operator's machine. No error from here holds a URL, since a URL may hold a password.

use crate::inventory::Proxy;
use anyhow::{Context, Result, anyhow, bail, ensure};
use derive_more::{Display, Error};
use reqwest::{Certificate, Client, NoProxy, Response, StatusCode};
use std::time::Duration;

/// Bounds what is read into memory: manifests, checksum files and chart indexes.
const LARGEST_DOCUMENT: usize = 64 << 20;
pub const LONGEST_CONNECT: Duration = Duration::from_secs(15);
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];

/// A failure that another try may not meet.
#[derive(Debug, Display, Error)]
pub struct Transient(#[error(not(source))] pub String);

pub const USER_AGENT: &str = concat!("kbs/", env!("CARGO_PKG_VERSION"));

pub fn install_tls() {
    // Fails only when a provider is installed already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, and the provider that has needs aws-lc")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub fn no_proxy(proxy: &Proxy) -> String {
    format!("localhost,127.0.0.0/8,::1,{}", proxy.except.join(","))
}

/// `timeout` bounds each silence, not a whole download. With no `proxy`, the environment's is used.
pub fn client(proxy: Option<&Proxy>, ca: Option<&str>, timeout: Duration) -> Result<Client> {
    install_tls();
    let roots = Certificate::from_pem_bundle(ca.unwrap_or_default().as_bytes()).context("registry.ca is not PEM")?;
    let proxies = proxy.map(proxies).transpose()?.unwrap_or_default();
    let builder = || {
        let builder = Client::builder()
            .user_agent(USER_AGENT)
            .referer(false)
            .connect_timeout(timeout.min(LONGEST_CONNECT))
            .read_timeout(timeout);
        proxies.iter().cloned().fold(builder, reqwest::ClientBuilder::proxy)
    };
    // A machine with no trust store of its own can still reach a plain or privately signed mirror.
    let client = builder().tls_certs_merge(roots.clone()).build().or_else(|_| builder().tls_certs_only(roots).build());
    client.context("cannot set up HTTPS; check registry.ca")
}

fn proxies(proxy: &Proxy) -> Result<Vec<reqwest::Proxy>> {
    let except = NoProxy::from_string(&no_proxy(proxy));
    let http = proxy.http.as_ref().map(|url| ("http", reqwest::Proxy::http(url.expose())));
    let https = proxy.https.as_ref().map(|url| ("https", reqwest::Proxy::https(url.expose())));
    let finish = |(key, proxy): (&str, reqwest::Result<reqwest::Proxy>)| match proxy {
        Ok(proxy) => Ok(proxy.no_proxy(except.clone())),
        Err(_) => bail!("proxy.{key} is not a URL, such as http://proxy.example.com:3128"),
    };
    http.into_iter().chain(https).map(finish).collect()
}

pub async fn retrying<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    for pause in PAUSES {
        match attempt().await {
            Err(error) if error.is::<Transient>() => tokio::time::sleep(pause).await,
            outcome => return outcome,
        }
    }
    attempt().await
}

pub fn refusal(status: StatusCode) -> anyhow::Error {
    let advice = match status {
        _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
            return Transient(format!("the server answered {status}; try again later")).into();
        }
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "check the name, and the credentials for it",
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => "check the user and password in `proxy`",
        _ => "check the name and version, and that any mirror holds it",
    };
    anyhow!("the server answered {status}; {advice}")
}

pub async fn body(mut response: Response) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(explain)? {
        bytes.extend_from_slice(&chunk);
        ensure!(bytes.len() <= LARGEST_DOCUMENT, "it is over {} MB; check the URL", LARGEST_DOCUMENT >> 20);
    }
    Ok(bytes)
}

pub fn explain(error: reqwest::Error) -> anyhow::Error {
    if let Some(status) = error.status() {
        return refusal(status);
    }
    if error.is_builder() {
        return anyhow!("it is not a valid http or https URL");
    }
    // Not tried again, which would stretch the wait that the user bounded.
    if error.is_timeout() {
        return anyhow!("timed out; check the network, `proxy` and any mirror, or raise --timeout");
    }
    let cause = anyhow::Error::new(error.without_url()).root_cause().to_string();
    let advice = match cause.contains("certificate") {
        true => "put the server's CA in registry.ca",
        false => "check the network, `proxy` and any mirror",
    };
    Transient(format!("{cause}; {advice}")).into()
}
