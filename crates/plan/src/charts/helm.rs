//! Runs the `helm` program. It is given local files only, and no cluster.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use ferry_olm::yaml;
use ferry_registry::blocking;
use ferry_report::{Code, Exit, Failure, Finding, OrFail};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use super::json_path::JsonPath;
use super::{Package, invalid, missing_value};
use crate::config::{At, Chart, Config};

/// A template can loop for ever.
const TIMEOUT: Duration = Duration::from_secs(300);
const CANNOT_STAGE: &str = "cannot write a temporary file for helm";

/// Proof that the program can be run.
pub struct Helm(());

/// What a chart is rendered with, and where its images stand.
#[derive(Default)]
pub struct Rendering {
    /// YAML documents; a later one wins.
    values: Vec<String>,
    flags: Vec<String>,
    /// Each with its text.
    pub image_paths: Vec<(String, JsonPath)>,
}

impl Rendering {
    pub fn of(config: &Config, chart: &Chart) -> Result<Self, Failure> {
        let read = |path: &Path| {
            let what = format!("cannot read the values in {}", path.display());
            let text = ferry_report::read_text(&config.locate(path)).or_fail(Exit::Usage, &what)?;
            yaml::parse_all(text.as_bytes()).or_fail(Exit::Usage, what).map(|_| text)
        };
        let files = chart.values_files.iter().map(|path| read(&path.value));
        let values = files.chain([Ok(Value::Object(chart.values.clone()).to_string())]);
        let version = chart.kube_version.iter().map(|version| format!("--kube-version={version}"));
        let apis = chart.api_versions.iter().map(|api| format!("--api-versions={api}"));
        let image_paths = chart.image_paths.iter().map(|At { value, .. }| match value.parse() {
            Ok(path) => Ok((value.clone(), path)),
            Err(why) => Err(Failure::message(Exit::Usage, format!("`{value}` in `imagePaths` is not valid: {why}"))
                .hint("write a path such as \"{.spec.sidecars[*].image}\"")),
        });
        Ok(Self {
            values: values.collect::<Result<_, Failure>>()?,
            flags: version.chain(apis).collect(),
            image_paths: image_paths.collect::<Result<_, _>>()?,
        })
    }
}

impl Helm {
    pub async fn find() -> Result<Self, Failure> {
        let helm = Self(());
        let answer = helm.run(&["version".into()]).await?;
        answer.map(|_| helm).map_err(|said| Failure::message(Exit::Failed, format!("`helm version` fails: {said}")))
    }

    /// Packs a chart's folder, less what its `.helmignore` names.
    pub async fn package(&self, folder: &Path) -> Result<Package, Failure> {
        let out = TempDir::new().or_fail(Exit::Failed, CANNOT_STAGE)?;
        // With `./`, no name reads as a flag.
        let args = ["package".into(), Path::new(".").join(folder).into(), "--destination".into(), out.path().into()];
        self.run(&args).await?.map_err(|said| match said.contains("missing in charts/") {
            true => invalid(said).hint("run `helm dependency build` in its folder"),
            false => invalid(said),
        })?;
        let packed =
            out.path().read_dir().and_then(|mut files| std::fs::read(files.next().ok_or(ErrorKind::NotFound)??.path()));
        let packed = packed.or_fail(Exit::Failed, "cannot read what `helm package` wrote")?;
        blocking(move || Package::normalised(&packed)).await
    }

    /// The objects of an install and of an upgrade, with CRDs, hooks and sub-charts.
    pub async fn render(&self, package: &Package, rendering: &Rendering) -> Result<Vec<Value>, Failure> {
        let folder = TempDir::new().or_fail(Exit::Failed, CANNOT_STAGE)?;
        // Temporary files are their owner's alone, and unlike arguments show in no process list.
        let stage = |suffix: &str, content: &[u8]| {
            let file = tempfile::Builder::new().suffix(suffix).tempfile_in(&folder);
            file.and_then(|file| std::fs::write(&file, content).map(|()| file)).or_fail(Exit::Failed, CANNOT_STAGE)
        };
        let chart = stage(".tgz", &package.bytes)?;
        let values = rendering.values.iter().map(|values| stage(".yaml", values.as_bytes()));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let mut args: Vec<OsString> = vec!["template".into(), chart.path().into()];
        args.extend(["--include-crds", "--namespace=default"].map(OsString::from));
        args.extend(rendering.flags.iter().map(OsString::from));
        args.extend(values.iter().flat_map(|file| ["--values".into(), file.path().into()]));

        let install = self.run(&args).await?.map_err(|said| unrendered(package, &said))?;
        args.push("--is-upgrade".into());
        // Many charts refuse an upgrade that cannot look up the secrets of the install.
        let upgrade = self.run(&args).await?.ok().filter(|upgrade| *upgrade != install);
        let streams = blocking(move || [install].iter().chain(&upgrade).map(|it| yaml::parse_all(it)).collect()).await;
        let streams: Result<Vec<_>, _> = streams;
        Ok(streams.map_err(|error| invalid(format!("what it renders is not valid YAML: {error}")))?.concat())
    }

    /// Its output, or what it said when it refused.
    async fn run(&self, args: &[OsString]) -> Result<Result<Vec<u8>, String>, Failure> {
        let mut command = Command::new("helm");
        command.args(args).env_remove("HELM_DEBUG").stdin(Stdio::null()).kill_on_drop(true);
        let late = |_| Failure::message(Exit::Failed, format!("helm did not finish in {} s", TIMEOUT.as_secs()));
        let output = match tokio::time::timeout(TIMEOUT, command.output()).await.map_err(late)? {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let finding = Finding::error(
                    Code::HelmMissing,
                    "rendering charts needs the `helm` program, which is not on PATH",
                );
                return Err(Failure::new(Exit::Failed, finding.hint("install Helm 3 or 4 on this machine")));
            }
            output => output.or_fail(Exit::Failed, "cannot run helm")?,
        };
        if output.status.success() {
            return Ok(Ok(output.stdout));
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        let Some((_, said)) = stderr.split_once("Error: ") else {
            return Err(Failure::message(Exit::Failed, format!("helm ended with {}: {stderr:.1000}", output.status)));
        };
        let lines = said.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("Use --debug"));
        Ok(Err(format!("{:.2000}", Vec::from_iter(lines).join(" "))))
    }
}

fn unrendered(package: &Package, said: &str) -> Failure {
    const GIVE: &str = "under the chart's `values`, or in a file of its `valuesFiles`";
    let names = missing_value::names(package, said);
    let (lack, hint) = match &names[..] {
        [] if said.contains("kubeVersion") => (String::new(), "set the chart's `kubeVersion` to your cluster's".into()),
        [] => (String::new(), format!("if it needs values, give them {GIVE}")),
        names => (
            format!(" without a value for `{}`", names.join("`, `")),
            format!("set that {GIVE}; values stay out of the lock and the archive"),
        ),
    };
    let finding = Finding::error(Code::ChartUnrendered, format!("it does not render{lack}")).hint(hint);
    Failure::new(Exit::Usage, finding.cause(format!("helm says: {said}")))
}
