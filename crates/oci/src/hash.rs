//! Hashing content as it streams.

use std::io::{self, Read, Write};

use aws_lc_rs::digest::{Context, SHA256, SHA512};

use crate::{Algorithm, Digest};

#[derive(Clone)]
pub struct Hasher {
    algorithm: Algorithm,
    context: Context,
    size: u64,
}

/// Content that is not what its digest and size promised.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("{} has {found} bytes instead of {expected}", digest.short())]
    Size { digest: Digest, expected: u64, found: u64 },
    #[error("the content of {} hashes to {}", expected.short(), found.short())]
    Digest { expected: Digest, found: Digest },
}

impl Hasher {
    pub fn new(algorithm: Algorithm) -> Self {
        let context = Context::new(match algorithm {
            Algorithm::Sha256 => &SHA256,
            Algorithm::Sha512 => &SHA512,
        });
        Self { algorithm, context, size: 0 }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
        self.size += bytes.len() as u64;
    }

    /// How many bytes it has seen.
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn finish(self) -> Digest {
        Digest::from_hash(self.algorithm, self.context.finish().as_ref())
    }

    pub fn check(self, digest: &Digest, size: u64) -> Result<(), Mismatch> {
        if self.size != size {
            return Err(Mismatch::Size { digest: *digest, expected: size, found: self.size });
        }
        match self.finish() {
            found if found == *digest => Ok(()),
            found => Err(Mismatch::Digest { expected: *digest, found }),
        }
    }
}

impl Default for Hasher {
    fn default() -> Self {
        Self::new(Algorithm::Sha256)
    }
}

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Hashes what it passes on.
pub struct VerifyingWriter<W> {
    inner: W,
    hasher: Hasher,
}

impl<W: Write> VerifyingWriter<W> {
    pub fn new(inner: W, algorithm: Algorithm) -> Self {
        Self { inner, hasher: Hasher::new(algorithm) }
    }

    pub fn check(self, digest: &Digest, size: u64) -> Result<(), Mismatch> {
        self.hasher.check(digest, size)
    }
}

impl<W: Write> Write for VerifyingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect(|written| self.hasher.update(&bytes[..*written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// The digest and size of all that a reader gives.
pub fn hash(mut content: impl Read) -> io::Result<(Digest, u64)> {
    let mut hasher = Hasher::default();
    let size = io::copy(&mut io::BufReader::with_capacity(256 << 10, &mut content), &mut hasher)?;
    Ok((hasher.finish(), size))
}

/// Ends with an `InvalidData` error around a [`Mismatch`] unless the content has the promised size and digest.
/// Nothing is proven until it has been read to its end.
pub struct VerifyingReader<R> {
    inner: R,
    hasher: Hasher,
    digest: Digest,
    size: u64,
}

impl<R: Read> VerifyingReader<R> {
    pub fn new(inner: R, digest: Digest, size: u64) -> Self {
        Self { inner, hasher: Hasher::new(digest.algorithm()), digest, size }
    }
}

impl<R: Read> Read for VerifyingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..read]);
        if (read == 0 && !buffer.is_empty()) || self.hasher.size() > self.size {
            let verdict = self.hasher.clone().check(&self.digest, self.size);
            verdict.map_err(|mismatch| io::Error::new(io::ErrorKind::InvalidData, mismatch))?;
        }
        Ok(read)
    }
}
