//! Files on web servers. A plan has to read one to pin it, and keeps a copy so that the same run need not again.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;
use std::sync::OnceLock;

use ferry_archive::Scratch;
use ferry_http::{Error, ErrorKind, Url, web};
use ferry_oci::{Digest, DirStore, Hasher};
use ferry_report::{Code, Exit, Failure, Finding};
use futures::TryStreamExt;

use crate::upstream::Upstream;

/// It outlasts the plan's own scratch folder, which goes before the layers are fetched.
#[derive(Default)]
pub struct Downloads(OnceLock<Option<Scratch>>);

impl Downloads {
    fn store(&self, beside: &Path) -> Option<DirStore> {
        self.0.get_or_init(|| Scratch::near(beside.parent()?).ok()).as_ref().map(|scratch| scratch.store().files)
    }

    pub(crate) fn open(&self, digest: &Digest) -> Option<File> {
        File::open(self.0.get()?.as_ref()?.store().files.path(digest)).ok()
    }

    /// The digest and size of what `url` gives. Only a checksum makes it safe to join the parts of two tries.
    pub(super) async fn pin(
        &self,
        upstream: &Upstream,
        url: &Url,
        has_checksum: bool,
    ) -> Result<(Digest, u64), Failure> {
        let store = self.store(upstream.scratch.files.root());
        // With no room for the copy, as on FAT32, the file is fetched a second time.
        let mut copy = store.as_ref().and_then(|store| store.stage().ok());
        let (mut hasher, mut backoff, mut furthest) = (Hasher::default(), upstream.web.backoff(), 0);
        let step = upstream.observer.bytes(format!("downloading {}", web::shown(url)), 0);
        loop {
            let attempt = async {
                let mut body = upstream.web.open(url, hasher.size()).await?;
                while let Some(chunk) = body.try_next().await? {
                    hasher.update(&chunk);
                    copy = copy.take().and_then(|mut file| file.write_all(&chunk).ok().map(|()| file));
                    step.advance(chunk.len() as u64);
                }
                Ok::<_, Error>(())
            };
            let Err(error) = attempt.await else { break };
            if hasher.size() > furthest {
                furthest = hasher.size();
                backoff.reset();
            }
            backoff.after(error).await.map_err(|error| unfetched(url, &error))?;
            if !has_checksum {
                step.go_back(std::mem::take(&mut hasher).size());
                copy = copy
                    .and_then(|mut file| file.as_file().set_len(0).and_then(|()| file.rewind()).ok().map(|()| file));
            }
        }
        let (size, digest) = (hasher.size(), hasher.finish());
        store.zip(copy).into_iter().for_each(|(store, copy)| _ = store.commit(copy, &digest));
        Ok((digest, size))
    }
}

fn unfetched(url: &Url, error: &Error) -> Failure {
    let (code, hint) = match error.kind() {
        ErrorKind::NotFound => (Code::FileMissing, "check the `url`"),
        ErrorKind::Denied => (Code::FileUnavailable, "give a login in the `url`, as https://USER:PASSWORD@HOST/PATH"),
        ErrorKind::Tls => (Code::FileUnavailable, "name its CA in SSL_CERT_FILE"),
        _ => (Code::FileUnavailable, "check the `url`, and HTTPS_PROXY if you need a proxy"),
    };
    let finding = Finding::error(code, format!("cannot get {}", web::shown(url)));
    Failure::new(Exit::Failed, finding.cause(error.to_string()).hint(hint))
}
