//! Images as an OCI layout in a tar.

use crate::artifacts::Blob;
use crate::artifacts::archive::{BLOCK, END, Writer, header, padding};
use crate::artifacts::cache::Cache;
use crate::artifacts::registry::Image;
use anyhow::Result;
use serde_json::json;
use std::collections::BTreeMap;
use std::io::Write;
use tokio::io::AsyncReadExt;

/// Adds the tar to the bundle, as its entry `name`.
pub async fn write(out: &mut Writer<impl Write>, name: &str, images: &[Image], cache: &Cache) -> Result<()> {
    let describe = |image: &Image| {
        json!({
            "mediaType": image.media_type,
            "digest": format!("sha256:{}", image.manifest.sha256),
            "size": image.manifest.size,
            "annotations": {"io.containerd.image.name": image.name, "org.opencontainers.image.ref.name": image.name},
        })
    };
    let index = json!({
        "schemaVersion": 2,
        "mediaType": oci_client::manifest::OCI_IMAGE_INDEX_MEDIA_TYPE,
        "manifests": images.iter().map(describe).collect::<Vec<_>>(),
    });
    let mut files = Vec::new();
    for (name, document) in [("oci-layout", json!({"imageLayoutVersion": "1.0.0"})), ("index.json", index)] {
        files.push((name.to_owned(), cache.put(&serde_json::to_vec(&document)?)?));
    }
    let blobs = images.iter().flat_map(|image| image.blobs.iter().chain([&image.manifest]));
    files.extend(BTreeMap::from_iter(blobs.map(|blob| (format!("blobs/sha256/{}", blob.sha256), blob.clone()))));

    let sizes = files.iter().map(|(_, blob)| blob.size + (BLOCK + padding(blob.size).len()) as u64);
    out.begin(name, sizes.sum::<u64>() + END.len() as u64)?;
    for (name, blob) in &files {
        out.write(header(name, blob.size)?.as_bytes())?;
        copy(blob, out).await?;
        out.write(padding(blob.size))?;
    }
    Ok(out.write(&END)?)
}

/// Yields between pieces, so that Ctrl-C is heard.
pub async fn copy(blob: &Blob, out: &mut Writer<impl Write>) -> Result<()> {
    let (mut reader, mut buffer, mut copied) = (blob.open().await?, vec![0; 1 << 20], 0);
    while copied < blob.size {
        let count = reader.read(&mut buffer).await?;
        anyhow::ensure!(count > 0, "a file in the cache changed while it was read; run this again");
        out.write(&buffer[..count])?;
        copied += count as u64;
    }
    Ok(())
}
