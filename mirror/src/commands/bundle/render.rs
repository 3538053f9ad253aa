//! `ferry bundle render`.

use ferry_olm::render::{Certificate, Options, render};
use ferry_olm::yaml;
use ferry_report::{Code, Exit, Failure, Finding, OrFail, emit, print_data, print_json};

use super::source::Location;
use crate::options::RegistryArgs;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ferry bundle render ./bundle --namespace operators")]
pub struct Args {
    /// A folder with manifests/ and metadata/, or docker://IMAGE
    bundle: Location,
    /// The namespace in which the operator runs
    #[arg(short, long, value_name = "NS")]
    namespace: String,
    /// A namespace to watch; can be repeated [default: all, or its own where that is all it supports]
    #[arg(long, value_name = "NS", value_delimiter = ',')]
    watch: Vec<String>,
    /// Print the objects as a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(args: Args) -> Result<Exit, Failure> {
    let bundle = super::source::read(&args.bundle, &args.registry).await?;
    emit(&bundle.warnings);
    let mut options = Options::new(args.namespace);
    options.watch = args.watch;
    let rendered = ferry_registry::blocking(move || render(&bundle, &options)).await.map_err(|findings| {
        let is_usage = findings.iter().all(|finding| finding.code == Code::NamespaceInvalid);
        Failure { exit: if is_usage { Exit::Usage } else { Exit::Invalid }, findings }
    })?;
    emit(&rendered.warnings);
    emit(&rendered.certificates.iter().map(certificate_needed).collect::<Vec<_>>());
    if args.json {
        print_json(&rendered.objects)?;
    } else {
        print_data(
            yaml::to_stream(&rendered.objects).or_fail(Exit::Failed, "cannot write the objects as YAML")?.as_bytes(),
        )?;
    }
    ferry_report::next(format_args!("ferry bundle images {}{}", args.bundle.word(), args.registry.flags()));
    Ok(Exit::Done)
}

fn certificate_needed(Certificate { secret, service, namespace, deployment, .. }: &Certificate) -> Finding {
    Finding::warning(Code::CertificateNeeded, format!("the Deployment `{deployment}` needs the TLS Secret `{secret}`"))
        .cause(format!(
            "its certificate is for {service}.{namespace}.svc, and its CA goes into each `caBundle` for that Service"
        ))
        .hint("ferry-installer issues and rotates it; without the installer, make it yourself")
}
