//! From the config's `helm` section to one source for each chart.

use std::fs;
use std::path::{Path, PathBuf};

use ferry_http::{Certificates, Url, Web};
use ferry_oci::Reference;
use ferry_olm::range::parse_version;
use ferry_registry::{Client, blocking};
use ferry_report::{Exit, Failure, OrFail, Size};
use futures::future::join_all;

use super::added::Added;
use super::repository::{ChartVersion, Download, Index};
use super::{Helm, MAX_PACKAGE_BYTES, Package, invalid, missing, versions};
use crate::config::{Chart, ChartRepository, Config};

pub struct Wanted<'a> {
    /// The config's line that asks for it.
    pub line: usize,
    /// For messages, such as "the chart `web` of `acme`".
    pub title: String,
    /// None where a whole repository is asked for.
    pub settings: Option<&'a Chart>,
    pub source: Result<ChartSource<'a>, Failure>,
}

pub enum ChartSource<'a> {
    Web { repository: &'a str, name: String, download: Download },
    Registry(Reference),
    Local(PathBuf),
}

/// Reads indexes and tag lists. A repository that fails stands for all its charts.
pub async fn locate<'a>(config: &'a Config, client: &Client) -> Vec<Wanted<'a>> {
    let remote = config.helm.repositories.iter().map(async |repository| {
        let charts = match repository.url.value.strip_prefix("oci://") {
            Some(base) => Ok(in_registry(repository, base, client).await),
            None => on_web(config, repository, client).await,
        };
        charts.unwrap_or_else(|failure| {
            let title = format!("the charts of `{}`", repository.name.value);
            vec![Wanted { line: repository.url.line, title, settings: None, source: Err(failure) }]
        })
    });
    let local = config.helm.local.iter().map(|chart| Wanted {
        line: chart.name.line,
        title: format!("the chart `{}`", chart.name.value),
        settings: Some(chart),
        source: chart
            .path
            .as_ref()
            .map(|path| ChartSource::Local(config.locate(&path.value)))
            .ok_or(missing("it has no `path`")),
    });
    join_all(remote).await.into_iter().flatten().chain(local).collect()
}

fn listed<'a>(repository: &ChartRepository, chart: &'a Chart, source: Result<ChartSource<'a>, Failure>) -> Wanted<'a> {
    let title = format!("the chart `{}` of `{}`", chart.name.value, repository.name.value);
    Wanted { line: chart.name.line, title, settings: Some(chart), source }
}

async fn in_registry<'a>(repository: &'a ChartRepository, base: &str, client: &Client) -> Vec<Wanted<'a>> {
    let source = async |chart: &Chart| {
        let (host, path) = base.split_once('/').unwrap_or((base, ""));
        let path = format!("{}/{}", path.trim_matches('/'), chart.name.value);
        let name =
            Reference::new(host, path.trim_start_matches('/')).or_fail(Exit::Usage, "its address is not valid")?;
        let tag = match chart.version.as_ref().map(|version| &*version.value) {
            // Some registries list no tags, so an exact version is not looked for.
            Some(exact) if parse_version(exact.trim_start_matches('v')).is_ok() => versions::tag_of(exact),
            range => {
                let tags = client.tags(&name).await.map_err(|error| match error.is_not_found() {
                    true => missing(format!("there is no {name}")).hint("`url` ends before the chart's name"),
                    false => Failure::new(Exit::Failed, error.finding(format!("cannot list the tags of {name}"))),
                })?;
                let offered: Vec<_> = tags.iter().map(|tag| tag.replace('_', "+")).collect();
                tags[versions::choose(range, &Vec::from_iter(offered.iter().map(String::as_str)))?].clone()
            }
        };
        name.with_tag(&tag).map(ChartSource::Registry).or_fail(Exit::Usage, "its version is no tag")
    };
    join_all(repository.charts.iter().map(async |chart| listed(repository, chart, source(chart).await))).await
}

async fn on_web<'a>(
    config: &Config,
    repository: &'a ChartRepository,
    client: &Client,
) -> Result<Vec<Wanted<'a>>, Failure> {
    let mut base: Url = repository.url.value.parse().or_fail(Exit::Usage, "its `url` is not valid")?;
    let added = Added::at(&base)?;
    added.log_in(&mut base);
    let ca_file = repository.ca_file.as_ref().map(|path| config.locate(path)).or(added.ca_file());
    let authorities = ca_file.as_deref().map(read_authorities).transpose()?;
    let web = repository_web(client, authorities.unwrap_or_default());
    let index = Index::fetch(&web, &base).await?;
    let source = |name: &str, entry: &ChartVersion| {
        let url = index.address(entry)?;
        // An index may send its readers on to a registry.
        if let Some(address) = url.as_str().strip_prefix("oci://") {
            let reference = address.replace('+', "_").parse::<Reference>().and_then(|it| match it.tag() {
                None if it.digest().is_none() => it.with_tag(&versions::tag_of(&entry.version)),
                _ => Ok(it),
            });
            return reference
                .map(ChartSource::Registry)
                .map_err(|error| invalid(format!("its address in the index: {error}")));
        }
        let digest = entry.digest.clone().filter(|digest| !digest.is_empty());
        let download = Download { web: web.clone(), url, version: entry.version.clone(), digest };
        Ok(ChartSource::Web { repository: &repository.name.value, name: name.to_owned(), download })
    };
    if repository.charts.is_empty() {
        let all = index.installable().map(|(name, entry)| Wanted {
            line: repository.url.line,
            title: format!("the chart `{name}` {} of `{}`", entry.version, repository.name.value),
            settings: None,
            source: source(name, entry),
        });
        let all: Vec<_> = all.collect();
        return if all.is_empty() { Err(missing("its index lists no chart")) } else { Ok(all) };
    }
    let one = |chart: &'a Chart| {
        let name = &chart.name.value;
        listed(
            repository,
            chart,
            index
                .choose(name, chart.version.as_ref().map(|version| &*version.value))
                .and_then(|entry| source(name, entry)),
        )
    };
    Ok(repository.charts.iter().map(one).collect())
}

/// `--src-tls-verify=false` holds for chart repositories too.
pub fn repository_web(client: &Client, authorities: Certificates) -> Web {
    client.options().web().trusting(authorities, client.options().tls_verify == Some(false))
}

fn read_authorities(path: &Path) -> Result<Certificates, Failure> {
    let what = format!("cannot read the CA in {}", path.display());
    let pem = ferry_report::read_text(path).or_fail(Exit::Usage, &what)?;
    Certificates::from_ca_pem(pem.as_bytes(), "it")
        .map_err(|_| Failure::message(Exit::Usage, what).hint("it must hold certificates in PEM"))
}

/// A folder, or a `.tgz` with the `.prov` beside it. `version` is what the config says of it, if anything.
pub async fn read_local(helm: &Helm, path: &Path, version: Option<&str>) -> Result<Package, Failure> {
    let unreadable = |error| missing(format!("cannot read {}: {error}", path.display()));
    let package = match fs::metadata(path).map_err(unreadable)? {
        found if found.is_dir() => helm.package(path).await?,
        found if !found.is_file() || found.len() > MAX_PACKAGE_BYTES => {
            return Err(invalid(format!("{} is no file of at most {}", path.display(), Size(MAX_PACKAGE_BYTES))));
        }
        _ => {
            let bytes = fs::read(path).map_err(unreadable)?;
            blocking(move || Package::open(bytes))
                .await?
                .with_provenance(fs::read(path.with_added_extension("prov")).ok())
        }
    };
    if version.is_some() {
        versions::choose(version, &[&package.metadata.version])?;
    }
    Ok(package)
}
