//! The steps by hand for the trust that Kubernetes keeps outside any folder of the store.

use super::Move;
use crate::base::text::{list, shell_word};
use crate::model::blueprint::{Blueprint, Folder};
use crate::model::files::paths;
use crate::model::profile::Role;
use crate::report::{Step, Task};

/// Puts them among the `steps` of one stage.
pub(super) fn add_steps(blueprint: &Blueprint, moves: &[Move], steps: &mut Vec<Step>) {
    let profile = &blueprint.cluster.profile;
    let Some(api) = profile
        .api_server()
        .map(|service| &profile.services[service])
    else {
        return;
    };
    let own = moves
        .iter()
        .find(|step| step.ca == profile.certificates[api.certificate].ca);
    let served = &profile.certificates[api.certificate].name;
    let Some(first) = blueprint
        .folders
        .iter()
        .find(|folder| folder.node.is_some() && folder.leaf_named(served).is_some())
    else {
        return;
    };
    let bundle = first
        .bundle_named(&profile.bundles[api.trust].name)
        .map(|index| &first.bundles[index]);
    let Some(bundle) = bundle.filter(|_| profile.is_kubeadms()) else {
        let text = "Kubelets, cluster-info and pods keep their own copy of this CA. Give them both CAs before stage 2, and each kubelet a new client certificate before stage 3.";
        if own.is_some_and(|step| step.from == 0) {
            steps.insert(0, Step::caution(text));
        }
        return;
    };
    let writer = Writer {
        blueprint,
        first,
        bundle: &bundle.path,
    };
    let place = |steps: &[Step], is_it: fn(&Task) -> bool| {
        steps
            .iter()
            .position(|step| step.task.as_ref().is_some_and(is_it))
    };
    if let Some(at) = place(steps, |task| matches!(task, Task::CopyFolders { .. })) {
        steps.splice(
            at + 1..at + 1,
            own.and_then(|step| writer.signing_flag(step)),
        );
    }
    let mut last = own.map(|step| writer.kubelets(step)).unwrap_or_default();
    last.extend(moves.iter().filter_map(|step| writer.kept_key(step)));
    if moves.iter().any(|step| {
        has_both(step.from) && !has_both(step.to) && profile.cas[step.ca].name != "etcd"
    }) {
        let command = format!(
            "{} -n kube-system delete configmap extension-apiserver-authentication",
            writer.kubectl()
        );
        last.push(writer.run(
            vec![first.name.into()],
            "have the API servers write their list of CAs anew, since they only add to it",
            command,
        ));
    }
    let at = place(steps, |task| matches!(task, Task::Validate)).unwrap_or(steps.len());
    steps.splice(at..at, last);
}

fn has_both(stage: u8) -> bool {
    matches!(stage, 1 | 2)
}

struct Writer<'a> {
    blueprint: &'a Blueprint<'a>,
    /// A control-plane node's.
    first: &'a Folder<'a>,
    /// Its bundle of the API's CA.
    bundle: &'a str,
}

impl Writer<'_> {
    fn signing_flag(&self, step: &Move) -> Option<Step> {
        let signer = self
            .first
            .bundles
            .iter()
            .find_map(|bundle| bundle.signer.as_ref());
        let signer = signer.filter(|_| has_both(step.from) != has_both(step.to))?;
        let (path, text) = match has_both(step.to) {
            true => (
                signer.as_str(),
                "give kube-controller-manager a signing file of one certificate, since it stops at two",
            ),
            false => (
                self.bundle,
                "give kube-controller-manager its usual signing file again",
            ),
        };
        let edit = format!(
            "s#\\(--cluster-signing-cert-file=.*/\\).*#\\1{}#",
            paths::file_name(path)
        );
        let command = format!(
            "sed -i {} {}",
            shell_word(&edit),
            self.word("manifests/kube-controller-manager.yaml")
        );
        Some(self.run(
            self.nodes(|folder| folder.bundles.iter().any(|bundle| bundle.signer.is_some())),
            text,
            command,
        ))
    }

    fn kubelets(&self, step: &Move) -> Vec<Step> {
        let (ca, kubeconfig) = (self.first.relative(self.bundle), self.word("kubelet.conf"));
        let with_kubelet =
            |folder: &Folder| folder.node.is_some_and(|node| node.role != Role::Etcd);
        let keep_their_own = self.nodes(|folder| {
            with_kubelet(folder) && !folder.has(&format!("{}/kubelet.conf", folder.path))
        });
        let embed = format!(
            "\"s#\\(certificate-authority-data:\\).*#\\1 $(base64 -w0 {})#\"",
            self.word(ca)
        );
        let mut steps = Vec::new();
        if has_both(step.from) != has_both(step.to) {
            let bare = self.nodes(|folder| with_kubelet(folder) && folder.bundles.is_empty());
            let to = paths::join(self.blueprint.cluster.install_dir(), ca);
            if !bare.is_empty() {
                let (nodes, from) = (bare, self.bundle.into());
                steps.push(Task::CopyFile { nodes, from, to }.into());
            }
            let command = format!("sed -i {embed} {kubeconfig} && systemctl restart kubelet");
            if !keep_their_own.is_empty() {
                let what = "put the trusted CAs into the kubelet's kubeconfig";
                steps.push(self.run(keep_their_own, what, command));
            }
            let kubectl = self.kubectl();
            let command = format!(
                "{kubectl} -n kube-public get configmap cluster-info -o yaml | sed {embed} | {kubectl} replace -f -"
            );
            steps.push(self.run(
                vec![self.first.name.into()],
                "put them into cluster-info, by which nodes join",
                command,
            ));
        } else if has_both(step.to) && !keep_their_own.is_empty() {
            // A kubelet uses a certificate inside its kubeconfig until it has replaced it. One that
            // bootstraps has none meanwhile, and reports itself NotReady. printf keeps the key out of `ps`.
            let command = format!(
                "(set -e; trap '' HUP INT; umask 077; cd /var/lib/kubelet/pki; cp -L kubelet-client-current.pem old.pem; cp {kubeconfig} old.conf; \
                 printf %s 's#\\(client-[a-z]*\\): .*#\\1-data: ' \"$(base64 -w0 old.pem)#\" | sed -i -f - {kubeconfig}; \
                 rm kubelet-client-*; systemctl restart kubelet; status=0; \
                 timeout 120 sh -c 'until [ -e kubelet-client-current.pem ]; do sleep 1; done' || status=1; cp old.conf {kubeconfig}; \
                 if [ $status = 1 ]; then cp old.pem kubelet-client-old.pem; ln -sf $PWD/kubelet-client-old.pem kubelet-client-current.pem; systemctl restart kubelet; fi; \
                 rm old.pem old.conf; exit $status)"
            );
            steps.push(self.run(keep_their_own, "have the kubelet ask for a new client certificate; if none comes in two minutes, this puts the old one back and fails. One that is left out goes NotReady when the other CA is dropped", command));
        }
        if (step.from, step.to) == (1, 2) {
            steps.push(Step::caution("Before the next stage, on each node whose kubelet has serverTLSBootstrap, delete /var/lib/kubelet/pki/kubelet-server-current.pem, restart the kubelet and approve its new request. Otherwise an API server that checks kubelets loses their logs and shells."));
        }
        if step.from == 0 {
            steps.push(Step::caution("Restart each pod that calls the API, since most read their CA only at start. The next stage names those that are left."));
        }
        steps
    }

    /// `kubeadm init` leaves every CA's key on the control plane, and renews with it.
    fn kept_key(&self, step: &Move) -> Option<Step> {
        let profile = &self.blueprint.cluster.profile;
        let has_rule = |name: &str| {
            profile
                .bundles
                .iter()
                .any(|rule| rule.name == name && rule.ca_key.is_some())
        };
        let bundle = self
            .first
            .bundles
            .iter()
            .find(|bundle| bundle.cas == [step.ca] && !has_rule(bundle.name));
        let key = bundle
            .filter(|_| has_both(step.from) && has_both(step.to))?
            .kubeadms_key()?;
        let (path, name) = (self.word(self.first.relative(&key)), &step.name);
        Some(Step::caution(format!(
            "If a node has {path}, put the store's ca/{name}/ca.key in its place, or `kubeadm certs renew` will fail."
        )))
    }

    fn run(&self, nodes: Vec<String>, what: &str, command: String) -> Step {
        let text = format!("On {}, {what}:", list(&nodes));
        Task::RunOn {
            nodes,
            text,
            command,
        }
        .into()
    }

    fn nodes(&self, is_meant: impl Fn(&Folder) -> bool) -> Vec<String> {
        let folders = self
            .blueprint
            .folders
            .iter()
            .filter(|folder| folder.node.is_some() && is_meant(folder));
        folders.map(|folder| folder.name.to_owned()).collect()
    }

    fn kubectl(&self) -> String {
        format!("kubectl --kubeconfig {}", self.word("admin.conf"))
    }

    fn word(&self, path: &str) -> String {
        shell_word(&paths::join(self.blueprint.cluster.install_dir(), path))
    }
}
