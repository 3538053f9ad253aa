//! The flags of `bootstrap`.

use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry-installer bootstrap docker://registry.inside/mirror --ca-file ca.crt")]
pub struct Args {
    /// The registry that `ferry import` loads
    #[arg(value_name = "docker://HOST/PREFIX")]
    pub registry: ferry_site::Destination,
    /// Push the image, but print the objects in place of applying them
    #[arg(long)]
    pub print: bool,
    /// The registry's CA certificates, in PEM
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// A Docker config.json with a login that can only pull, for the installer and the operators' pods
    #[arg(long, value_name = "FILE")]
    pub pull_secret: Option<PathBuf>,
    /// The registry has no login that can only pull: accept a pull secret that can push, though tenants may read it
    #[arg(long)]
    pub allow_push_login: bool,
    /// A Docker config.json with a login to push, which stays on this machine [default: podman's and docker's]
    #[arg(long, value_name = "FILE")]
    pub authfile: Option<PathBuf>,
    /// The signature policy that catalogs, bundles and their images must meet
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// The sigstore trusted_root.json for the policy's keyless rules
    #[arg(long, value_name = "FILE")]
    pub trusted_root: Option<PathBuf>,
    /// Run this image of the installer, and push none
    #[arg(long)]
    pub image: Option<String>,
    /// With =false, allow plain HTTP and unverified TLS to the registry, here and in the cluster
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub dest_tls_verify: Option<bool>,
    /// Refuse each Extension that names no serviceAccount. It stays on until a bootstrap with =false
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub require_service_account: Option<bool>,
    /// Serve the catalogs to any pod, with no token. It stays on until a bootstrap with =false
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub anonymous_catalogs: Option<bool>,
    /// How many pods run. One leads, and the others stand by [default: as before, or 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=9))]
    pub replicas: Option<u16>,
    /// With --print: leave out what this version of Kubernetes lacks, such as 1.29
    #[arg(long, value_name = "VERSION", requires = "print")]
    pub kube_version: Option<ferry_olm::facts::Release>,
    /// The installer's namespace [default: as before, or ferry-system]
    #[arg(long)]
    pub namespace: Option<String>,
    /// How long to wait for the installer to be ready
    #[arg(long, default_value = "5m", value_name = "TIME")]
    pub timeout: String,
}
