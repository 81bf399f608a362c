//! A bucket, from the operator's machine. No error from here holds a URL, since each is signed.

use crate::artifacts::http::{self, Transient};
use crate::inventory::{Inventory, S3};
use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::*;
use derive_more::{Display, Error};
use md5::{Digest, Md5};
use reqwest::{Client, Response, StatusCode, Url};
use rusty_s3::actions::{CreateMultipartUpload, ListObjectsV2};
use rusty_s3::{Credentials, Method, S3Action, UrlStyle};
use std::time::Duration;

/// For which a signature holds.
const VALIDITY: Duration = Duration::from_secs(3600);
/// One is in memory at a time. S3 takes 10,000 of them.
const PART: usize = 8 << 20;

/// A bucket with Object Lock takes no upload without it.
const CHECKSUM: &str = "content-md5";

/// The server keeps the object until its lock runs out.
#[derive(Debug, Display, Error)]
struct Locked(#[error(not(source))] String);

pub struct Bucket {
    client: Client,
    bucket: rusty_s3::Bucket,
    credentials: Credentials,
    server: String,
}

fn element<'x>(xml: &'x str, name: &str) -> Option<&'x str> {
    xml.split_once(&format!("<{name}>"))?.1.split('<').next()
}

/// Each kind of server has its own status and words for it. s3-lib.sh has the same list.
fn tells_of_a_lock(said: &str) -> bool {
    let said = said.to_lowercase().replace(' ', "");
    ["objectlock", "retentionpolicy", "retentionperiod", "wormprotected"].iter().any(|words| said.contains(words))
}

impl Bucket {
    pub fn new(inventory: &Inventory, name: &str, timeout: Duration) -> Result<Self> {
        const NO_LOGIN: &str = "S3 needs `backup.s3` in the inventory, with the server and the login";
        let S3 { endpoint, region, access_key, secret_key, session_token, ca } =
            inventory.backup.s3.as_ref().context(NO_LOGIN)?;
        let url = Url::parse(&format!("{endpoint}/")).context("backup.s3.endpoint")?;
        Ok(Self {
            client: http::client(inventory.proxy.as_ref(), ca.as_deref(), timeout)?,
            server: url.authority().into(),
            bucket: rusty_s3::Bucket::new(url, UrlStyle::Path, name.to_owned(), region.clone())?,
            credentials: match session_token {
                Some(token) => Credentials::new_with_token(access_key.expose(), secret_key.expose(), token.expose()),
                None => Credentials::new(access_key.expose(), secret_key.expose()),
            },
        })
    }

    fn broken(&self, error: reqwest::Error) -> anyhow::Error {
        let is_late = error.is_timeout();
        let cause = anyhow::Error::new(error.without_url()).root_cause().to_string();
        let key = if cause.contains("certificate") { "backup.s3.ca" } else { "the network, and backup.s3.endpoint" };
        let message = format!("the connection to {} failed: {cause}. Check {key}", self.server);
        if is_late { anyhow!(message) } else { Transient(message).into() }
    }

    fn refusal(&self, status: StatusCode, answer: &str) -> anyhow::Error {
        let said = ["Code", "Message"].into_iter().filter_map(|name| element(answer, name));
        let said: String = said.map(|text| format!(" {}.", text.trim_end_matches('.'))).collect();
        let names_the_token = element(answer, "Code").is_some_and(|code| code.contains("Token"));
        let advice = match status.as_u16() {
            code if self.credentials.token().is_some() && (names_the_token || matches!(code, 401 | 403)) => {
                " The login may have expired. Put new keys and session_token in backup.s3"
            }
            401 | 403 => " Check backup.s3.access_key and secret_key, and their rights",
            301 | 400 => " Check backup.s3.region and endpoint",
            _ => "",
        };
        let message = format!("{} answers {status} for the bucket {}.{said}{advice}", self.server, self.bucket.name());
        match status {
            _ if status.is_server_error() => Transient(message).into(),
            _ if tells_of_a_lock(&said) => Locked(message).into(),
            _ => anyhow!(message),
        }
    }

    async fn send<'a, A: S3Action<'a>>(&self, mut action: A, body: &[u8]) -> Result<Response> {
        let checksum = (A::METHOD == Method::Put).then(|| BASE64_STANDARD.encode(Md5::digest(body)));
        checksum.iter().for_each(|checksum| action.headers_mut().insert(CHECKSUM, checksum.clone()));
        let attempt = || async {
            let request = self.client.request(A::METHOD.to_str().parse()?, action.sign(VALIDITY));
            let mut request = checksum.iter().fold(request, |request, checksum| request.header(CHECKSUM, checksum));
            if A::METHOD != Method::Get {
                request = request.header("content-length", body.len()).body(body.to_vec());
            }
            let response = request.send().await.map_err(|error| self.broken(error))?;
            match response.status() {
                status if status.is_success() => Ok(response),
                status => Err(self.refusal(status, &response.text().await.unwrap_or_default())),
            }
        };
        http::retrying(attempt).await
    }

    async fn answer<'a>(&self, action: impl S3Action<'a>, body: &[u8]) -> Result<String> {
        self.send(action, body).await?.text().await.map_err(|error| self.broken(error))
    }

    fn not_s3(&self) -> String {
        format!("{} does not answer as an S3 server. Check backup.s3.endpoint", self.server)
    }

    /// The name and size of each object directly under `prefix`.
    pub async fn list(&self, prefix: &str) -> Result<Vec<(String, u64)>> {
        let (mut found, mut action) = (Vec::new(), self.bucket.list_objects_v2(Some(&self.credentials)));
        action.with_prefix(prefix);
        action.with_delimiter("/");
        loop {
            let answer = self.answer(action.clone(), &[]).await?;
            let page = ListObjectsV2::parse_response(&answer).ok().with_context(|| self.not_s3())?;
            let named = |key: &str| key.rsplit('/').next().unwrap_or(key).to_owned();
            found.extend(page.contents.iter().map(|object| (named(&object.key), object.size.unwrap_or(0))));
            let Some(token) = page.next_continuation_token else { return Ok(found) };
            action.with_continuation_token(token);
        }
    }

    pub async fn download(&self, key: &str, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut response = self.send(self.bucket.get_object(Some(&self.credentials), key), &[]).await?;
        while let Some(chunk) = response.chunk().await.map_err(|error| self.broken(error))? {
            take(&chunk)?;
        }
        Ok(())
    }

    /// An object that is locked stays, and is tried again after the next backup.
    pub async fn delete(&self, key: &str) -> Result<()> {
        match self.send(self.bucket.delete_object(Some(&self.credentials), key), &[]).await {
            Err(error) if !error.is::<Locked>() => Err(error),
            _ => Ok(()),
        }
    }

    pub fn upload(&self, key: String) -> Upload<'_> {
        Upload { to: self, key, id: None, tags: Vec::new(), waiting: Vec::new() }
    }
}

/// The object appears only on `finish`.
pub struct Upload<'b> {
    to: &'b Bucket,
    key: String,
    /// Once it has more than one part.
    id: Option<String>,
    tags: Vec<String>,
    waiting: Vec<u8>,
}

impl Upload<'_> {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.waiting.extend_from_slice(bytes);
        // Some servers want all parts but the last to be of one size.
        if self.waiting.len() > PART { self.send_part(PART).await } else { Ok(()) }
    }

    async fn send_part(&mut self, size: usize) -> Result<()> {
        let Bucket { bucket, credentials, .. } = self.to;
        if self.id.is_none() {
            let action = bucket.create_multipart_upload(Some(credentials), &self.key);
            let answer = CreateMultipartUpload::parse_response(&self.to.answer(action, &[]).await?);
            self.id = Some(answer.ok().with_context(|| self.to.not_s3())?.upload_id().into());
        }
        let (id, number) = (self.id.as_deref().unwrap_or(""), u16::try_from(self.tags.len() + 1)?);
        let action = bucket.upload_part(Some(credentials), &self.key, number, id);
        let response = self.to.send(action, &self.waiting[..size]).await?;
        self.tags.push(response.headers().get("etag").with_context(|| self.to.not_s3())?.to_str()?.into());
        self.waiting.drain(..size);
        Ok(())
    }

    pub async fn finish(&mut self) -> Result<()> {
        let Bucket { bucket, credentials, .. } = self.to;
        let Some(id) = self.id.clone() else {
            return self.to.send(bucket.put_object(Some(credentials), &self.key), &self.waiting).await.map(drop);
        };
        self.send_part(self.waiting.len()).await?;
        let action =
            bucket.complete_multipart_upload(Some(credentials), &self.key, &id, self.tags.iter().map(String::as_str));
        let answer = self.to.answer(action.clone(), action.body().as_bytes()).await?;
        // S3 sends its status before it knows the outcome.
        ensure!(!answer.contains("<Error>"), self.to.refusal(StatusCode::OK, &answer));
        Ok(())
    }

    /// Parts that cannot be removed now are no object, and the bucket's lifecycle rules can expire them.
    pub async fn abandon(&self) {
        let Bucket { bucket, credentials, .. } = self.to;
        if let Some(id) = &self.id {
            let action = bucket.abort_multipart_upload(Some(credentials), &self.key, id);
            let _ = tokio::time::timeout(Duration::from_secs(10), self.to.send(action, &[])).await;
        }
    }
}

#[cfg(test)]
mod tests;
