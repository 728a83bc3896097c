//! What the Kubernetes API knows that a CA's rotation must wait for, and the trust that it hands out.

use serde_json::{Value, json};

use crate::base::groups::distinct;
use crate::base::text::{self, count, join, list, shell_word};
use crate::base::timestamp::Timestamp;
use crate::ca::authority::to_pem;
use crate::io::kubernetes::{AUTHENTICATION, CLUSTER_INFO, LEASES, NODES, ROOT_CA, next_page};
use crate::io::probe::{self, Dial, Resolver, dial_all};
use crate::model::cluster::Description;
use crate::model::kubeconfig::{Credential, Kubeconfig};
use crate::model::kubernetes::cluster_info;
use crate::model::observation::Ending;
use crate::report::{Code, Finding};
use crate::x509::{Certificate, read_certificates, read_key};

const PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);

/// An administrator's way to the API.
pub(crate) trait Api: Sync {
    /// A GET, or with `patch` a PATCH. Returns the status and the body.
    fn ask(
        &self,
        path: &str,
        patch: Option<String>,
    ) -> impl Future<Output = Result<(u16, String), String>> + Send;
}

/// From this host, with a kubeconfig that holds its own certificate and key.
pub(crate) struct Direct(Dial);

impl Direct {
    pub(crate) async fn of(kubeconfig: &[u8]) -> Option<Self> {
        let config = Kubeconfig::parse(kubeconfig);
        let [roots, chain] = [config.trust(), config.certificate()]
            .map(|own| Some(read_certificates(&own?.bytes()?).certificates));
        let own = probe::Credential::new(
            "a kubeconfig",
            &chain?,
            &read_key(&config.key()?.bytes()?).ok()?.key,
        )
        .ok()?;
        let (url, name) = config
            .server()
            .map(|url| (url.clone(), url.host.to_string()))?;
        let address = match url.host.ip() {
            None => *Resolver::System
                .resolve(vec![name.clone()], PATIENCE)
                .await
                .get(&name)?
                .first()?,
            Some(address) => address,
        };
        Some(Self(
            Dial::speaking(None, None, url.host, (address, url.port).into(), Some(own))
                .only_under(roots?),
        ))
    }
}

impl Api for Direct {
    async fn ask(&self, path: &str, patch: Option<String>) -> Result<(u16, String), String> {
        send(self.0.clone(), path, patch.as_deref()).await
    }
}

/// One request to the API server that `dial` leads to.
pub(crate) async fn send(
    dial: Dial,
    path: &str,
    patch: Option<&str>,
) -> Result<(u16, String), String> {
    let dial = match patch {
        Some(patch) => dial.patching(path, patch),
        None => dial.asking(&format!("GET {path}")),
    };
    let seen = dial_all(vec![dial], PATIENCE)
        .await
        .pop()
        .unwrap_or_default();
    match seen.ending {
        Ending::Answered(Some(status)) | Ending::Foreign(Some(status)) => {
            Ok((status, text::decode(&seen.reply.body).into_owned()))
        }
        other => Err(format!("the API server fails: {other}")),
    }
}

/// Null if there is no such object.
pub(crate) async fn get(api: &impl Api, path: &str) -> Result<Value, String> {
    match api.ask(path, None).await? {
        (404, _) => Ok(Value::Null),
        (200, body) => serde_json::from_str(&body).map_err(|_| format!("{path} is not JSON")),
        (status, _) => Err(format!("the API answers {status} for {path}")),
    }
}

/// What `keep` makes of each object, read in pages that fit a reply's limit.
pub(crate) async fn each<T>(
    api: &impl Api,
    path: &str,
    keep: impl Fn(&Value) -> Option<T>,
) -> Result<Vec<T>, String> {
    let (mut kept, mut rest) = (Vec::new(), String::new());
    loop {
        let page = get(api, &format!("{path}?limit=20&continue={rest}")).await?;
        kept.extend(items(&page["items"]).iter().filter_map(&keep));
        match next_page(&page).map_err(|why| format!("{path}: {why}"))? {
            Some(next) if next == rest => return Err(format!("{path}: the pages do not end")),
            Some(next) => rest = next,
            None => return Ok(kept),
        }
    }
}

/// A Node that nobody gives the new CA is cut off by it.
pub(crate) async fn unlisted_nodes(
    api: &impl Api,
    cluster: &Description,
) -> Result<Option<Finding>, String> {
    let all = cluster.nodes.iter().chain(&cluster.retired);
    let is_listed = |name: &str| {
        all.clone()
            .any(|node| node.names.iter().any(|own| own.as_str() == name))
    };
    let unlisted = each(api, NODES, |node| {
        Some(name(node).to_owned()).filter(|name| !is_listed(name))
    })
    .await?;
    Ok((!unlisted.is_empty()).then(|| {
        Finding::error(Code::RotationBlocked, format!("the cluster file lacks the Node {}", list(&unlisted)))
            .detail("its kubelet would not get the new CA, and would go NotReady")
            .about(&unlisted)
            .fix("add it to the cluster file, with `role = \"worker\"` if it is one. If it is gone for good, delete it with kubectl")
    }))
}

/// What would be cut off once the API servers serve a certificate from `ca`.
pub(crate) async fn unready_for(
    api: &impl Api,
    ca: &Certificate,
    heeds_pods: bool,
) -> Result<Vec<Finding>, String> {
    let (info, root) = (get(api, CLUSTER_INFO).await?, get(api, ROOT_CA).await?);
    let lacks = |what: &str, effect: &str, fix: &str| {
        Finding::error(Code::RotationBlocked, format!("{what} lacks the new CA"))
            .detail(effect)
            .about([what])
            .fix(fix)
    };
    let mut findings = Vec::new();
    if !info.is_null() && !cluster_info(&info).contains(ca) {
        findings.push(lacks(
            "cluster-info",
            "no node could join",
            "put both CAs into it, as the steps of stage 1 say: `certspan plan --last`",
        ));
    }
    if root.is_null() {
        return Ok(findings);
    }
    if !cas(&root["data"]["ca.crt"]).contains(ca) {
        findings.push(lacks(
            "kube-root-ca.crt",
            "no pod could reach the API",
            "restart each kube-controller-manager, which writes it",
        ));
    } else if heeds_pods {
        let written = items(&root["metadata"]["managedFields"])
            .iter()
            .filter_map(|entry| time(&entry["time"]))
            .max();
        let old = each(api, "/api/v1/pods", |pod| {
            may_have_old_trust(pod, written).then(|| (label(pod), restart(pod)))
        })
        .await?;
        findings.extend((!old.is_empty()).then(|| old_pods(old)));
    }
    Ok(findings)
}

/// Most programs read their CA once. The kubelet updates the file within a pod only after a while.
fn may_have_old_trust(pod: &Value, written: Option<Timestamp>) -> bool {
    let mounts_it = pod["spec"]["volumes"]
        .to_string()
        .contains("\"kube-root-ca.crt\"");
    let is_ending = ["Succeeded", "Failed"]
        .iter()
        .any(|phase| pod["status"]["phase"] == *phase)
        || pod["metadata"]["deletionTimestamp"].is_string();
    let started = time(&pod["status"]["startTime"]);
    mounts_it && !is_ending && started.is_some() && (written.is_none() || started <= written)
}

fn restart(pod: &Value) -> String {
    let (metadata, owner) = (&pod["metadata"], &pod["metadata"]["ownerReferences"][0]);
    let owners = owner["name"].as_str().unwrap_or_default();
    let suffix = metadata["labels"]["pod-template-hash"]
        .as_str()
        .map(|hash| format!("-{hash}"));
    let (verb, object) = match (
        owner["kind"].as_str(),
        suffix.and_then(|suffix| owners.strip_suffix(&suffix)),
    ) {
        (Some("ReplicaSet"), Some(deployment)) => {
            ("rollout restart", format!("deployment/{deployment}"))
        }
        (Some(kind @ ("DaemonSet" | "StatefulSet")), _) => (
            "rollout restart",
            format!("{}/{owners}", kind.to_lowercase()),
        ),
        (Some(_), _) => ("delete", format!("pod/{}", name(pod))),
        // Nothing would make it again.
        (None, _) => ("get -o yaml", format!("pod/{}", name(pod))),
    };
    let kubectl = format!(
        "kubectl -n {} {verb} {}",
        shell_word(metadata["namespace"].as_str().unwrap_or_default()),
        shell_word(&object)
    );
    match owner.is_null() {
        true => format!("{kubectl} | kubectl replace --force -f -"),
        false => kubectl,
    }
}

fn old_pods(pods: Vec<(String, String)>) -> Finding {
    let (names, commands): (Vec<_>, Vec<_>) = pods.into_iter().unzip();
    let commands = distinct(commands);
    let shown = join(
        commands
            .iter()
            .take(8)
            .map(|command| format!("`{command}`")),
        ", ",
    );
    let more = if commands.len() > 8 {
        " and the rest, which --format json lists"
    } else {
        ""
    };
    Finding::error(Code::RotationBlocked, format!("{} started before the new CA was trusted", count(names.len(), "pod")))
        .detail(list(&names))
        .detail("a program that read its CA only at start would refuse the API servers from the next stage on")
        .about(names)
        .evidence("commands", &commands)
        .fix(format!("run {shown}{more}; then run this again. To go on without that, add --ignore-pods"))
}

/// A ConfigMap that no controller keeps up, and its patch.
pub(crate) struct Edit {
    pub(crate) name: &'static str,
    path: &'static str,
    patch: Value,
}

/// `trust` is what the API servers' callers should trust, and `dropped` the CAs that nobody should.
pub(crate) async fn edits(
    api: &impl Api,
    trust: &[Certificate],
    dropped: &[Certificate],
) -> Result<Vec<Edit>, String> {
    let edit = |name, path, object: &Value, data: Value| Edit {
        name,
        path,
        patch: json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"]}, "data": data}),
    };
    let mut edits = Vec::new();
    let info = get(api, CLUSTER_INFO).await?;
    let (text, held) = (
        info["data"]["kubeconfig"].as_str().unwrap_or_default(),
        cluster_info(&info),
    );
    if let (Some(Credential::Data(old)), Credential::Data(new)) = (
        Kubeconfig::parse(text.as_bytes()).trust(),
        Credential::embedding(to_pem(trust).as_bytes()),
    ) && !(held.len() == trust.len() && trust.iter().all(|ca| held.contains(ca)))
    {
        edits.push(edit(
            "cluster-info",
            CLUSTER_INFO,
            &info,
            json!({"kubeconfig": text.replace(&**old, &new)}),
        ));
    }
    // The API servers add to these, and take a CA out only once it has expired.
    let authentication = get(api, AUTHENTICATION).await?;
    let pruned = ["client-ca-file", "requestheader-client-ca-file"]
        .into_iter()
        .filter_map(|key| {
            let (old, kept): (Vec<_>, Vec<_>) = cas(&authentication["data"][key])
                .into_iter()
                .partition(|ca| dropped.contains(ca));
            (!old.is_empty() && !kept.is_empty())
                .then(|| (key.to_owned(), Value::from(to_pem(&kept))))
        });
    let pruned = serde_json::Map::from_iter(pruned);
    if !pruned.is_empty() {
        edits.push(edit(
            "extension-apiserver-authentication",
            AUTHENTICATION,
            &authentication,
            pruned.into(),
        ));
    }
    Ok(edits)
}

impl Edit {
    pub(crate) async fn make(&self, api: &impl Api) -> Result<(), String> {
        match api.ask(self.path, Some(self.patch.to_string())).await? {
            (200, _) => Ok(()),
            (status, _) => Err(format!(
                "the API answers {status} to the change of {}",
                self.name
            )),
        }
    }
}

/// Whether a controller manager has given pods all of `trust`.
pub(crate) async fn is_published(api: &impl Api, trust: &[Certificate]) -> Result<bool, String> {
    let root = get(api, ROOT_CA).await?;
    Ok(root.is_null()
        || trust
            .iter()
            .all(|ca| cas(&root["data"]["ca.crt"]).contains(ca)))
}

/// When a kubelet last reached the API, by its own clock.
pub(crate) async fn lease(api: &impl Api, node: &str) -> Result<Option<String>, String> {
    let lease = get(api, &format!("{LEASES}/{node}")).await?;
    Ok(lease["spec"]["renewTime"].as_str().map(str::to_owned))
}

fn cas(pem: &Value) -> Vec<Certificate> {
    read_certificates(pem.as_str().unwrap_or_default().as_bytes()).certificates
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], |items| items)
}

pub(crate) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn label(pod: &Value) -> String {
    format!(
        "{}/{}",
        pod["metadata"]["namespace"].as_str().unwrap_or_default(),
        name(pod)
    )
}

pub(crate) fn time(value: &Value) -> Option<Timestamp> {
    Timestamp::parse(value.as_str()?, Timestamp::from_unix(0)).ok()
}
