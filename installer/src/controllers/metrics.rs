//! Prometheus metrics.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::api::Extension;
use crate::decide::catalogs::Catalogs;

/// Linux counts a process's time in hundredths of a second, whatever its timer.
const TICKS_PER_SECOND: f64 = 100.0;

type Labels = Vec<(&'static str, String)>;

/// What has to be counted as it happens. The rest is read off the controllers' state at each scrape.
pub struct Metrics {
    passes: Family<Labels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.005, 3.0, 9));
        Self { passes: Family::default(), durations: Family::new_with_constructor(histogram) }
    }
}

impl Metrics {
    pub fn count_pass(&self, controller: &str, is_retried: bool, took: Duration) {
        let result = if is_retried { "retry" } else { "done" };
        self.passes.get_or_create(&labels([("controller", controller), ("result", result)])).inc();
        self.durations.get_or_create(&labels([("controller", controller)])).observe(took.as_secs_f64());
    }
}

/// All metrics, in OpenMetrics' text format. Only the leader shows the Catalogs and Extensions, which it has `led`.
pub fn encode(metrics: &Metrics, led: Option<(Catalogs, Vec<Arc<Extension>>)>) -> Result<String, std::fmt::Error> {
    let mut registry = Registry::default();
    let Metrics { passes, durations } = metrics;
    registry.register("ferry_reconcile", "Passes of each controller", passes.clone());
    registry.register("ferry_reconcile_duration_seconds", "How long passes took", durations.clone());
    gauge(&mut registry, "ferry_build_info", "The installer's version")([("version", env!("CARGO_PKG_VERSION"))], 1);
    registry.register("ferry_leader", "Whether this replica leads", ConstGauge::new(i64::from(led.is_some())));
    if let Some(led) = led {
        catalogs(&mut registry, led.0);
        extensions(&mut registry, &led.1);
    }
    process(&mut registry);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
}

fn catalogs(registry: &mut Registry, all: Catalogs) {
    let ready = gauge(registry, "ferry_catalog_ready", "Whether the content in use is what the spec asks for");
    let packages = gauge(registry, "ferry_catalog_packages", "Packages in the content in use");
    for (name, known) in all {
        ready([("name", &name)], (known.content.is_some() && known.problem.is_none()).into());
        packages([("name", &name)], known.content.map_or(0, |content| content.catalog.packages.len()));
    }
}

fn extensions(registry: &mut Registry, all: &[Arc<Extension>]) {
    let info = gauge(registry, "ferry_extension_info", "The installed version");
    let holds = gauge(registry, "ferry_extension_condition", "Whether each condition is true");
    let problems = gauge(registry, "ferry_extension_problems", "Entries in status.problems");
    let updates = gauge(registry, "ferry_extension_available_updates", "Entries in status.availableUpdates");
    for extension in all {
        let (name, Some(status)) = (extension.name_any(), &extension.status) else { continue };
        if let Some(installed) = &status.installed {
            let package = extension.spec.package.as_deref().unwrap_or_default();
            info([("name", &name), ("package", package), ("version", &installed.version)], 1);
        }
        for it in &status.conditions {
            holds([("name", &name), ("type", &it.type_), ("reason", &it.reason)], (it.status == "True").into());
        }
        problems([("name", &name)], status.problems.len());
        updates([("name", &name)], status.available_updates.len());
    }
}

/// The two figures that dashboards expect of any process. Only Linux gives them.
fn process(registry: &mut Registry) -> Option<()> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    let resident = ConstGauge::new(kib.parse::<i64>().ok()? << 10);
    registry.register("process_resident_memory_bytes", "Resident memory", resident);

    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    let ticks: f64 = user_and_system.filter_map(|ticks| ticks.parse::<f64>().ok()).sum();
    registry.register("process_cpu_seconds", "User and system time", ConstCounter::new(ticks / TICKS_PER_SECOND));
    Some(())
}

/// Registers a gauge, and returns what sets it.
fn gauge<const N: usize>(
    registry: &mut Registry,
    name: &str,
    help: &str,
) -> impl Fn([(&'static str, &str); N], usize) + use<N> {
    let family = Family::<Labels, Gauge>::default();
    registry.register(name, help, family.clone());
    move |pairs, value| _ = family.get_or_create(&labels(pairs)).set(value.try_into().unwrap_or(i64::MAX))
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(key, value)| (key, value.to_owned())).into()
}
