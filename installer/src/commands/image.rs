//! `ferry-installer image`: the image that `bootstrap` pushes, as a file for other tools.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use ferry_oci::{Digest, MemoryStore, Store, build};
use ferry_report::{Exit, Failure, OrFail, next, print, shell_word};

use crate::sync::blocking;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry-installer image installer.tar")]
pub struct Args {
    /// The OCI archive to write
    #[arg(value_name = "FILE")]
    out: PathBuf,
}

pub async fn run(Args { out }: Args) -> Result<(), Failure> {
    let archive = shell_word(format_args!("oci-archive:{}", out.display()));
    let digest = blocking(move || {
        let (store, digest) = super::bootstrap::image::pack()?;
        write(&out, &store, &digest).or_fail(Exit::Failed, format_args!("cannot write `{}`", out.display()))?;
        Ok::<_, Failure>(digest)
    })
    .await?;
    print(digest)?;
    let image = format!("HOST/PREFIX/ferry/installer:{VERSION}");
    next(format_args!(
        "skopeo copy {archive} docker://{image} && ferry-installer bootstrap docker://HOST/PREFIX --image {image}"
    ));
    Ok(())
}

/// An OCI image layout in a tar file, with the same bytes for the same executable.
fn write(path: &Path, store: &MemoryStore, digest: &Digest) -> io::Result<()> {
    let manifest = store.manifest(digest).map_err(io::Error::other)?;
    let mut entry = manifest.descriptor();
    entry.annotations.insert("org.opencontainers.image.ref.name".into(), VERSION.into());
    entry.annotations.insert("io.containerd.image.name".into(), format!("localhost/ferry/installer:{VERSION}"));
    let index = build::index(std::slice::from_ref(&entry), &Default::default()).map_err(io::Error::other)?;

    let mut tar = tar::Builder::new(BufWriter::new(File::create(path)?));
    let mut add = |name: &str, content: &[u8]| {
        let mut header = tar::Header::new_ustar();
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(content.len() as u64);
        tar.append_data(&mut header, name, content)
    };
    add("oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#)?;
    add("index.json", index.bytes())?;
    for blob in manifest.blobs().chain([&entry]) {
        let content = store.bytes(&blob.digest, blob.size).map_err(io::Error::other)?;
        add(&format!("blobs/{}/{}", blob.digest.algorithm().name(), blob.digest.hex()), &content)?;
    }
    tar.into_inner()?.flush()
}
