//! Everything that the operator asks of the API server.

use std::convert::identity;
use std::future::ready;
use std::time::Duration;

use certspan::operator::{Observed, Verb, Write};
use certspan::{Change, Severity};
use futures_util::stream::{BoxStream, StreamExt, select_all};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{
    Api, ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Preconditions,
};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, Config};
use serde_json::{Value, json};

use crate::Result;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

pub(crate) struct Kubernetes {
    client: Client,
}

impl Kubernetes {
    pub(crate) async fn connect() -> Result<Self> {
        let mut config = Config::infer().await?;
        // A little longer than a watch lasts, so that a server that has vanished is noticed.
        config.read_timeout = Some(Duration::from_secs(70));
        let client = Client::try_from(config)?;
        tracing::info!(namespace = client.default_namespace(), "started");
        Ok(Self { client })
    }

    /// Yields when a Node or one of our objects has changed.
    pub(crate) fn changes(&self, selector: &str) -> BoxStream<'static, ()> {
        let kinds = [
            ("Node", CONTROL_PLANE),
            ("ConfigMap", selector),
            ("Secret", selector),
        ];
        let watches = kinds.map(|(kind, labels)| {
            let config = watcher::Config::default().labels(labels).timeout(60);
            watcher(self.api(kind), config).default_backoff().boxed()
        });
        let events = select_all(watches).filter(|event| ready(event.is_ok()));
        events.map(drop).boxed()
    }

    /// Lists afresh instead of from a cache: what is deleted or revoked must rest on the present.
    pub(crate) async fn observe(&self, selector: &str) -> Result<Observed> {
        let mut observed = Observed::default();
        for kind in ["ConfigMap", "Secret"] {
            observed
                .objects
                .extend(self.list(kind, selector, identity).await?);
        }
        observed.nodes = self.list("Node", CONTROL_PLANE, identity).await?;
        let addresses =
            |node: Value| json!({ "status": { "addresses": node["status"]["addresses"] } });
        observed.other_nodes = (self.list("Node", &format!("!{CONTROL_PLANE}"), addresses)).await?;
        Ok(observed)
    }

    pub(crate) async fn write(&self, write: &Write) -> Result<()> {
        let object: DynamicObject = serde_json::from_value(write.object.clone())?;
        let (api, name, plain) = (self.api(&write.kind), &write.name, &Default::default());
        match write.verb {
            Verb::Create => drop(api.create(plain, &object).await?),
            Verb::Replace => drop(api.replace(name, plain, &object).await?),
            Verb::Delete => {
                let unchanged = DeleteParams::default().preconditions(Preconditions {
                    resource_version: object.metadata.resource_version,
                    uid: object.metadata.uid,
                });
                api.delete(name, &unchanged).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn publish(&self, cluster: &str, change: &Change) -> Result<()> {
        // Without the finding's fix, which is worded for someone with a store on disk.
        let finding = change.finding();
        let (reason, note, is_grave) = match change {
            Change::Ended(_) => ("resolved", change.to_string(), false),
            _ => (
                finding.code.name(),
                finding.message.clone(),
                finding.severity > Severity::Note,
            ),
        };
        self.event(cluster, reason, &note, is_grave).await
    }

    /// An Event on the endpoints ConfigMap.
    pub(crate) async fn event(
        &self,
        cluster: &str,
        reason: &str,
        note: &str,
        is_grave: bool,
    ) -> Result<()> {
        tracing::info!(reason, note);
        let event = Event {
            type_: if is_grave {
                EventType::Warning
            } else {
                EventType::Normal
            },
            reason: reason.into(),
            // The API server takes 1 KiB.
            note: Some(
                note.char_indices()
                    .take_while(|(at, _)| *at < 1000)
                    .map(|c| c.1)
                    .collect(),
            ),
            action: "Validate".into(),
            secondary: None,
        };
        let about = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("ConfigMap".into()),
            name: Some(format!("{cluster}-endpoints")),
            namespace: Some(self.client.default_namespace().into()),
            ..Default::default()
        };
        // A new one each time, since a recorder folds Events that differ only in their notes.
        let recorder = Recorder::new(self.client.clone(), "certspan-operator".into());
        Ok(recorder.publish(&event, &about).await?)
    }

    /// In pages, of which only what `keep` returns stays in memory.
    async fn list(&self, kind: &str, labels: &str, keep: fn(Value) -> Value) -> Result<Vec<Value>> {
        let whole = |item| {
            // A list's items come without these.
            let mut object = json!(item);
            (object["apiVersion"], object["kind"]) = (json!("v1"), json!(kind));
            object
        };
        let (mut page, mut all) = (ListParams::default().labels(labels).limit(250), Vec::new());
        loop {
            let list = self.api(kind).list(&page).await?;
            all.extend(list.items.into_iter().map(whole).map(keep));
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    fn api(&self, kind: &str) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind));
        match kind {
            "Node" => Api::all_with(self.client.clone(), &resource),
            _ => Api::default_namespaced_with(self.client.clone(), &resource),
        }
    }
}
