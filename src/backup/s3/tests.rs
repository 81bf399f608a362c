use super::*;
use crate::inventory::{Source, parse};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const BEGUN: &str = r#"<InitiateMultipartUploadResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">
    <UploadId>1</UploadId></InitiateMultipartUploadResult>"#;

/// Plays a bucket with Object Lock, for a login whose token is `fresh`.
fn answer(head: &str, body: &[u8]) -> (u16, &'static str) {
    let checksum = format!("content-md5: {}\r\n", BASE64_STANDARD.encode(Md5::digest(body)));
    match head.split(' ').next().unwrap() {
        _ if !head.contains("X-Amz-Security-Token=fresh") => (400, "<Code>ExpiredToken</Code>"),
        "PUT" if !head.contains(&checksum) || !head.contains("SignedHeaders=content-md5") => {
            (400, "<Code>InvalidRequest</Code>")
        }
        "POST" => (200, BEGUN),
        "DELETE" if head.contains("/locked") => (409, "<Code>ObjectLockedByBucketPolicy</Code>"),
        "DELETE" => (403, "<Code>AccessDenied</Code>"),
        _ => (200, ""),
    }
}

async fn serve(stream: TcpStream) {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head).await.unwrap() > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body).await.unwrap();
    let (status, text) = answer(&head, &body);
    let head = format!("HTTP/1.1 {status} X\r\nETag: a\r\nConnection: close\r\nContent-Length: {}", text.len());
    stream.write_all(format!("{head}\r\n\r\n{text}").as_bytes()).await.unwrap();
}

async fn bucket(token: &str) -> Bucket {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let text = format!(
        "masters: a\nproxy: {{http: 'http://127.0.0.1:1'}}\n\
         backup: {{s3: {{endpoint: 'http://{}', access_key: a, secret_key: b, session_token: {token}}}}}",
        listener.local_addr().unwrap()
    );
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            serve(stream).await;
        }
    });
    Bucket::new(&parse(&Source::from_text(&text), &|_| None).unwrap(), "b", Duration::from_secs(60)).unwrap()
}

#[tokio::test]
async fn an_object_and_each_of_its_parts_carry_a_checksum() {
    let bucket = bucket("fresh").await;
    for size in [10, PART + 10] {
        let mut upload = bucket.upload("new".into());
        upload.write(&vec![7; size]).await.unwrap();
        upload.finish().await.unwrap();
    }
}

#[tokio::test]
async fn a_lock_does_not_fail_a_deletion_and_a_missing_right_does() {
    let bucket = bucket("fresh").await;
    bucket.delete("locked").await.unwrap();
    assert!(bucket.delete("other").await.unwrap_err().to_string().contains("AccessDenied"));
}

#[tokio::test]
async fn a_token_that_has_expired_is_explained_and_not_shown() {
    let error = format!("{:#}", bucket("stale-token").await.list("").await.unwrap_err());
    assert!(error.contains("may have expired") && !error.contains("stale-token"), "{error}");
}
