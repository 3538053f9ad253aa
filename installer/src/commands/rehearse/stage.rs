//! The rehearsal of one package: install it, give it resources, and watch.

use std::time::Duration;

use ferry_olm::json::slot;
use ferry_report::note;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::verdict::{self, Rehearsed};
use super::workloads::Workloads;
use super::{Args, scratch};
use crate::api::{API_VERSION, Extension, ObjectId, Problem, Reason, Record, conditions, short_hash};
use crate::apply::record::store::Records;
use crate::cluster::{Cluster, Error};

const POLL: Duration = Duration::from_secs(1);
/// A webhook that is ready may not be reachable yet.
const CREATE_WITHIN: Duration = Duration::from_secs(30);
/// The installer tries again within this, so a fault that lasts so long will not pass.
const LASTING: Duration = Duration::from_secs(25);

pub struct Stage<'a> {
    cluster: &'a Cluster,
    args: &'a Args,
    /// Of the Extension, and of its namespace.
    name: String,
    result: Rehearsed,
}

impl<'a> Stage<'a> {
    pub fn new(cluster: &'a Cluster, args: &'a Args, package: &str) -> Self {
        let name = format!("rehearsal-{}", &short_hash(&json!(package))[..8]);
        Self { cluster, args, name, result: Rehearsed { package: package.to_owned(), ..Rehearsed::default() } }
    }

    pub async fn play(mut self, given: &[Value]) -> Rehearsed {
        let outcome = Box::pin(self.try_play(given)).await;
        self.result.problems.extend(outcome.err().map(|problem| problem.to_string()));
        self.result.judged()
    }

    async fn try_play(&mut self, given: &[Value]) -> Result<(), Problem> {
        let (mut workloads, package) = (Workloads::from_now(self.cluster).await?, self.result.package.clone());
        note(format_args!("{package}: installing"));
        let (record, trouble) = self.install().await?;
        let Some(installed) = &record.installed else {
            return Err(trouble.unwrap_or(Problem::new(Reason::NotReady, "nothing was applied.")));
        };
        self.result.version = Some(installed.version.clone());
        match trouble {
            Some(trouble) => self.result.problems.push(trouble.to_string()),
            None => {
                let resources = if given.is_empty() { &record.about.presentation.examples } else { given };
                let home = record.watched.first().unwrap_or(&self.name).clone();
                self.create(resources, &home, !given.is_empty()).await?;
                note(format_args!(
                    "{package}: watching the workloads of {}",
                    ferry_report::count(self.result.created.len(), "resource")
                ));
                self.watch(&mut workloads).await?;
            }
        }
        // An operator that does not start may still have got as far as a workload.
        workloads.look(self.cluster).await?;
        self.result.workloads = workloads.operands();
        self.result.operands =
            verdict::operands(self.cluster, &self.args.namespace, installed, workloads.images()).await?;
        Ok(())
    }

    /// Creates a namespace unless it is there.
    async fn provide_namespace(&self, name: &str) -> Result<(), Error> {
        if self.cluster.metadata(&scratch::namespace(name)).await?.is_some() {
            return Ok(());
        }
        scratch::create(self.cluster, json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
            .await
    }

    /// Tries the install modes in turn. Returns the record, and why the operator is not ready if it is not.
    async fn install(&self) -> Result<(Record, Option<Problem>), Problem> {
        let (name, id) = (&self.name, ObjectId::ferry("Extension", &self.name));
        self.provide_namespace(name).await?;
        let spec = json!({"package": self.result.package, "namespace": name, "removal": "DeleteAll"});
        let extension =
            json!({"apiVersion": API_VERSION, "kind": "Extension", "metadata": {"name": name}, "spec": spec});
        scratch::create(self.cluster, extension).await.map_err(|error| error.on(&id))?;
        let (mut trouble, mut watched) = (self.ready(&id).await?, Vec::new());
        for suffix in ["watched", "watched-too"] {
            if trouble.as_ref().is_some_and(|it| it.reason == Reason::DoesNotRender) {
                let namespace = format!("{name}-{suffix}");
                self.provide_namespace(&namespace).await?;
                watched.push(namespace);
                self.cluster.merge(&id, &json!({"spec": {"watchNamespaces": watched}})).await?;
                trouble = self.ready(&id).await?;
            }
        }
        Ok((Records::load(self.cluster, name).await?.record().clone(), trouble))
    }

    /// Waits until the Extension is ready, or gives the reason why it will not be.
    async fn ready(&self, id: &ObjectId) -> Result<Option<Problem>, Problem> {
        let (started, mut progressed) = (Instant::now(), Instant::now());
        let mut trouble = Problem::new(Reason::NotReady, "no installer has looked at its Extension.");
        while started.elapsed() < self.args.timeout && progressed.elapsed() < LASTING {
            sleep(POLL).await;
            let extension = self.cluster.get::<Extension>(id).await?;
            let status = extension
                .and_then(|it| it.status.filter(|status| status.observed_generation == it.metadata.generation));
            let all = status.map(|status| status.conditions).unwrap_or_default();
            let Some((ready, progressing)) = conditions::find(&all, "Ready").zip(conditions::find(&all, "Progressing"))
            else {
                continue;
            };
            trouble =
                Problem::new(serde_json::from_value(json!(ready.reason)).unwrap_or(Reason::NotReady), &ready.message);
            match trouble.reason {
                Reason::Installed => return Ok(None),
                Reason::DoesNotRender => break,
                _ if progressing.status == "True" => progressed = Instant::now(),
                _ => {}
            }
        }
        Ok(Some(trouble))
    }

    /// An example goes to `home`. So does a resource that `is_given`, unless it names a namespace.
    async fn create(&mut self, resources: &[Value], home: &str, is_given: bool) -> Result<(), Problem> {
        let mut created = Vec::new();
        for (resource, number) in resources.iter().zip(1..) {
            let (mut resource, mut id) = (resource.clone(), ObjectId::of(resource));
            let Some(served) = self.cluster.served(&id).await? else {
                self.result.refused.push(format!("{id}: the cluster does not serve {} in {}", id.kind, id.api_version));
                continue;
            };
            id.namespace = served.namespaced.then(|| id.namespace.filter(|_| is_given).unwrap_or(home.to_owned()));
            // Examples of one kind often have one name.
            if id.name.is_empty() || created.contains(&id) {
                id.name = format!("{}-{number}", if id.name.is_empty() { "example" } else { &id.name });
            }
            if let Some(namespace) = &id.namespace {
                self.provide_namespace(namespace).await?;
            }
            *slot(&mut resource, &["metadata", "name"]) = json!(id.name);
            resource["metadata"]["namespace"] = json!(id.namespace);
            // A resource that was copied from a cluster cannot be created with this.
            resource["metadata"]["resourceVersion"] = Value::Null;
            created.push(id.clone());
            let noted = json!({"metadata": {"annotations": {scratch::CREATED: json!(created).to_string()}}});
            self.cluster.merge(&scratch::namespace(&self.name), &noted).await?;
            match self.create_one(resource).await {
                Ok(()) => self.result.created.push(id.to_string()),
                Err(error) => self.result.refused.push(error.on(&id).to_string()),
            }
        }
        Ok(())
    }

    async fn create_one(&self, resource: Value) -> Result<(), Error> {
        let started = Instant::now();
        loop {
            match scratch::create(self.cluster, resource.clone()).await {
                Err(error) if error.code() >= Some(500) && started.elapsed() < CREATE_WITHIN => sleep(POLL).await,
                outcome => return outcome,
            }
        }
    }

    async fn watch(&mut self, workloads: &mut Workloads) -> Result<(), Error> {
        let (started, mut changed, mut known) = (Instant::now(), Instant::now(), Default::default());
        while changed.elapsed() < self.args.settle {
            sleep(POLL).await;
            workloads.look(self.cluster).await?;
            let now = Vec::from_iter(workloads.images().into_keys());
            if std::mem::replace(&mut known, now.clone()) != now {
                changed = Instant::now();
                if started.elapsed() > self.args.timeout {
                    self.result.problems.push("new images were still appearing at the end of --timeout".to_owned());
                    break;
                }
            }
        }
        Ok(())
    }
}
