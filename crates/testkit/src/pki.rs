//! A private certificate authority.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use tempfile::TempDir;

/// A new CA with one server and one client certificate, as PEM files.
pub struct Pki {
    folder: TempDir,
}

impl Pki {
    /// The server certificate is valid for `127.0.0.1` and `localhost`.
    pub fn generate() -> Self {
        let pki = Self { folder: tempfile::tempdir().unwrap() };
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "ferry test CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        fs::write(pki.ca(), ca.pem()).unwrap();
        for (name, (certificate, key_file), usage) in [
            ("server", pki.server(), ExtendedKeyUsagePurpose::ServerAuth),
            ("client", pki.client(), ExtendedKeyUsagePurpose::ClientAuth),
        ] {
            let key = KeyPair::generate().unwrap();
            let mut params = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()]).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            params.extended_key_usages = vec![usage];
            fs::write(certificate, params.signed_by(&key, &ca).unwrap().pem()).unwrap();
            fs::write(key_file, key.serialize_pem()).unwrap();
        }
        pki
    }

    pub fn ca(&self) -> PathBuf {
        self.folder.path().join("ca.crt")
    }

    /// The server's certificate and key.
    pub fn server(&self) -> (PathBuf, PathBuf) {
        pair(self.folder.path(), "server")
    }

    /// The client's certificate and key.
    pub fn client(&self) -> (PathBuf, PathBuf) {
        pair(self.folder.path(), "client")
    }
}

fn pair(folder: &Path, name: &str) -> (PathBuf, PathBuf) {
    (folder.join(format!("{name}.cert")), folder.join(format!("{name}.key")))
}
