//! A small HTTP server that plays file mirror, Helm repository and registry.

use crate::base::sha256;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// The registry takes user `ci` with this password.
pub const PASSWORD: &str = "hunter2";

#[derive(Clone, Copy, Default)]
pub enum Login {
    #[default]
    Open,
    Basic,
    Token,
}

#[derive(Default)]
pub struct State {
    files: HashMap<String, Vec<u8>>,
    pub login: Login,
    /// The header `Link` of a path.
    pub links: HashMap<String, String>,
    /// Paths whose next answer breaks off halfway.
    pub cut_once: Vec<String>,
    /// Each request's path and `Authorization`.
    pub requests: Vec<(String, String)>,
}

#[derive(Clone)]
pub struct Server {
    pub host: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    /// Serves until the test's runtime ends.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { host: listener.local_addr().unwrap().to_string(), state: Arc::default() };
        let shared = server.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(shared.clone().serve(stream));
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.host)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn put(&self, path: &str, body: &str) {
        self.state().files.insert(path.into(), body.into());
    }

    pub fn append(&self, path: &str, body: &str) {
        self.state().files.entry(path.into()).or_default().extend(body.bytes());
    }

    pub fn hits(&self, path: &str) -> usize {
        self.state().requests.iter().filter(|request| request.0 == path).count()
    }

    /// Stores a registry's blob or manifest, and returns its descriptor.
    pub fn push(&self, repository: &str, kind: &str, media_type: &str, body: &str) -> Value {
        let digest = format!("sha256:{}", sha256(body));
        self.put(&format!("/v2/{repository}/{kind}/{digest}"), body);
        json!({"mediaType": media_type, "digest": digest, "size": body.len()})
    }

    /// Returns the manifest's descriptor.
    pub fn push_manifest(&self, repository: &str, tag: &str, arch: &str, layers: &[(&str, &str)]) -> Value {
        let config = json!({"os": "linux", "architecture": arch}).to_string();
        let config = self.push(repository, "blobs", "application/vnd.oci.image.config.v1+json", &config);
        let layers: Vec<_> = layers.iter().map(|(kind, body)| self.push(repository, "blobs", kind, body)).collect();
        let manifest = json!({"schemaVersion": 2, "config": config, "layers": layers}).to_string();
        self.put(&format!("/v2/{repository}/manifests/{tag}"), &manifest);
        self.push(repository, "manifests", "application/vnd.oci.image.manifest.v1+json", &manifest)
    }

    /// An index of images, each with the layers `base` and `REPOSITORY ARCH`. Returns its digest.
    pub fn push_image(&self, repository: &str, tag: &str, arches: &[&str]) -> String {
        const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
        let build = |arch: &&str| {
            let layers = [(LAYER, "base"), (LAYER, &format!("{repository} {arch}"))];
            let mut descriptor = self.push_manifest(repository, tag, arch, &layers);
            descriptor["platform"] = json!({"os": "linux", "architecture": arch});
            descriptor
        };
        let index = json!({"schemaVersion": 2, "manifests": arches.iter().map(build).collect::<Vec<_>>()}).to_string();
        self.put(&format!("/v2/{repository}/manifests/{tag}"), &index);
        self.push(repository, "manifests", "", &index)["digest"].as_str().unwrap().into()
    }

    async fn serve(self, stream: TcpStream) -> std::io::Result<()> {
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut head).await? > 2 {}
        let path = head.split([' ', '?']).nth(1).unwrap_or_default();
        let authorization = head.lines().find_map(|line| line.strip_prefix("authorization: ")).unwrap_or_default();
        stream.write_all(&self.answer(path, authorization)).await
    }

    fn answer(&self, path: &str, authorization: &str) -> Vec<u8> {
        let mut state = self.state();
        state.requests.push((path.into(), authorization.into()));
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("ci:{PASSWORD}")));
        let challenge = match state.login {
            Login::Basic if path.starts_with("/v2/") && authorization != basic => Some("Basic realm=\"test\"".into()),
            Login::Token if path.starts_with("/v2/") && authorization != "Bearer granted" => {
                Some(format!("Bearer realm=\"{}/token\",service=\"test\"", self.url()))
            }
            _ => None,
        };
        let (status, body): (String, &[u8]) = match (challenge, state.files.get(path)) {
            (Some(challenge), _) => (format!("401 Unauthorized\r\nWWW-Authenticate: {challenge}"), b""),
            _ if path == "/token" && authorization == basic => ("200 OK".into(), br#"{"token": "granted"}"#),
            (_, Some(body)) => ("200 OK".into(), body),
            (_, None) => ("404 Not Found".into(), b""),
        };
        let link = state.links.get(path).map(|link| format!("Link: {link}\r\n")).unwrap_or_default();
        let head = format!("HTTP/1.1 {status}\r\n{link}Connection: close\r\nContent-Length: {}\r\n\r\n", body.len());
        let sent = if state.cut_once.iter().any(|cut| cut == path) { body.len() / 2 } else { body.len() };
        let answer = [head.as_bytes(), &body[..sent]].concat();
        state.cut_once.retain(|cut| cut != path);
        answer
    }
}
