use std::io;

#[derive(Debug, thiserror::Error)]
pub enum MakeError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Nothing failed: the layer has to cross whole.
    #[error("the layer cannot be patched: {0}")]
    Unpatchable(&'static str),
}

#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the patch is not valid: {0}")]
    Invalid(&'static str),
    #[error("the patch has format version {0}, which needs a newer ferry")]
    Version(u8),
    #[error("the patch was made against bases that unpack to {expected:?} bytes, but these unpack to {found:?}")]
    WrongBases { expected: Vec<u64>, found: Vec<u64> },
}

pub(crate) fn ensure(holds: bool, otherwise: &'static str) -> Result<(), PatchError> {
    if holds { Ok(()) } else { Err(PatchError::Invalid(otherwise)) }
}
