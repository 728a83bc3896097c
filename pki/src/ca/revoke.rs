//! Revoking an identity or a certificate.

use std::collections::HashSet;

use crate::base::error::Error;
use crate::base::groups::{Groups, distinct};
use crate::base::text::{count, list};
use crate::base::timestamp::Timestamp;
use crate::ca::authority::list_signer;
use crate::ca::issue::{Issuance, IssueOptions, Outcome, converge};
use crate::ca::record::Record;
use crate::model::blueprint::{Blueprint, Folder};
use crate::model::cluster::Cluster;
use crate::model::inventory::Inventory;
use crate::model::state::{Issued, NOBODY, State};
use crate::report::{Action, ActionKind, Code, Finding, Step, Task};
use crate::x509::read_certificates;

/// Revokes every certificate that a node or client is known to have had, or one serial (in hex)
/// with every other certificate for its key. Those keys are never certified again.
///
/// It then does what [`issue`](crate::issue) does, so a holder that is still in the cluster gets a
/// new key and certificate, and every revocation list is signed again.
pub fn revoke(
    cluster: &Cluster,
    inventory: &Inventory,
    target: &str,
    options: &IssueOptions,
) -> Result<Outcome, Error> {
    let blueprint = Blueprint::expand(&cluster.0)?;
    let record = Record::load(&blueprint, inventory, options.now)?;
    let chosen = choose(&record.state, target)?;
    revoke_chosen(&blueprint, inventory, record, target, &chosen, options)
}

/// Like [`revoke`], for the first certificate in `bytes`, which the store need not remember. `file`
/// is its name, for errors.
pub fn revoke_certificate(
    cluster: &Cluster,
    inventory: &Inventory,
    file: &str,
    bytes: &[u8],
    options: &IssueOptions,
) -> Result<Outcome, Error> {
    let blueprint = Blueprint::expand(&cluster.0)?;
    let mut record = Record::load(&blueprint, inventory, options.now)?;
    let refuse = |cause: &str, help: &str| Error::Unusable {
        path: file.to_owned(),
        cause: cause.to_owned(),
        help: help.to_owned(),
    };
    let chain = read_certificates(bytes).certificates;
    let leaf = (chain.first())
        .ok_or_else(|| refuse("it holds no certificate", "give one in PEM or DER"))?;
    if leaf.is_ca() {
        let help = "no revocation list takes a CA back: replace it with `certspan ca rotate`";
        return Err(refuse("it is a CA's certificate", help));
    }
    let entry = (record.admit(leaf))
        .ok_or_else(|| refuse("no CA of this store signed it", "check the file, and --dir"))?;
    revoke_chosen(&blueprint, inventory, record, file, &[entry], options)
}

fn revoke_chosen(
    blueprint: &Blueprint,
    inventory: &Inventory,
    mut record: Record,
    target: &str,
    chosen: &[Issued],
    options: &IssueOptions,
) -> Result<Outcome, Error> {
    let serials: HashSet<_> = chosen.iter().map(|issued| &issued.serial).collect();
    record.revoke(options.now, |issued| serials.contains(&issued.serial));
    let is_long_expired = record.state.clock.long_expired(options.now);
    let revoked: Vec<Issued> = (record.newly_revoked())
        .filter(|issued| !is_long_expired(issued.not_after))
        .cloned()
        .collect();

    let dropped = dropped_clients(blueprint, inventory, &record, chosen);
    let mut remaining = inventory.clone();
    for (path, _) in dropped.iter().flat_map(|holder| inventory.below(holder)) {
        remaining.remove(path);
    }
    let waiting = waiting_folders(blueprint, &record);
    let mut options = options.clone();
    options.only.clear();

    let run = |left_out: &[usize]| {
        converge(
            "revoke",
            blueprint,
            &remaining,
            record.clone(),
            &options,
            left_out,
        )
    };
    // Nor can it wait for a CA's answers.
    let (issuance, unanswered) = match run(&waiting)? {
        Issuance::Waiting(change) if !change.changes_members => (
            run(&[&waiting[..], &change.folders].concat())?,
            change.folders,
        ),
        issuance => (issuance, Vec::new()),
    };
    let mut outcome = match issuance {
        Issuance::Proved(outcome) => outcome,
        Issuance::Refused(report) => return Ok(Outcome::refusal(inventory, report)),
        Issuance::Waiting(_) => {
            return Err(Error::argument(
                "the cluster file changes the members, and that waits for a CA's answers",
                "finish it with `certspan issue --signed DIR`, or take it back for now; then revoke",
            ));
        }
    };
    let report = &mut outcome.report;
    let has_list = |ca: &str| list_signer(inventory, ca, &record.state).is_some();
    let still_working = unenforced(blueprint, chosen, options.now, has_list);
    report
        .actions
        .extend(dropped.into_iter().map(|holder| Action {
            node: None,
            path: holder.to_owned(),
            action: ActionKind::Retire,
            reason: "it is not in the cluster file".into(),
            restart: false,
        }));
    // A rolling restart while a member is cut off would cost the quorum.
    let steps = &mut report.steps;
    let is_later = |step: &Step| {
        use Task::{Restart, RestartMoved, Validate};
        matches!(
            step.task,
            Some(Restart { .. } | RestartMoved { .. } | Validate)
        )
    };
    let place = steps.iter().position(is_later).unwrap_or(steps.len());
    let nodes = waiting.iter().map(|folder| blueprint.folders[*folder].name);
    let requests = request_for(blueprint, &unanswered);
    steps.splice(place..place, nodes.flat_map(new_keys_on).chain(requests));
    if still_working.is_empty() {
        report.findings.push(receipt(target, &revoked));
    }
    report.findings.extend(still_working);
    report.settle();
    Ok(outcome)
}

fn choose(state: &State, target: &str) -> Result<Vec<Issued>, Error> {
    let wanted = target.trim().to_ascii_lowercase();
    let digits = |serial: &str| {
        let serial = serial.trim_start_matches("0x").replace([':', ' '], "");
        serial.trim_start_matches('0').to_owned()
    };
    let name_of = |issued: &Issued| Some(issued.holder.split_once('/')?.1.to_owned());
    let chosen: Vec<Issued> = (state.issued.iter())
        .filter(|issued| {
            name_of(issued).is_some_and(|name| name == wanted || issued.holder == wanted)
                || digits(&issued.serial) == digits(&wanted)
        })
        .cloned()
        .collect();
    match distinct(chosen.iter().map(|issued| &issued.holder)).as_slice() {
        [_] => Ok(chosen),
        [] if wanted.len() >= 16 && digits(&wanted).bytes().all(|b| b.is_ascii_hexdigit()) => {
            Err(Error::argument(
                format!("the store knows no certificate with the serial {target:?}"),
                "check it; if you have the certificate, run `certspan revoke --cert FILE`",
            ))
        }
        [] => {
            let names = distinct(state.issued.iter().filter_map(name_of));
            Err(Error::unknown(
                "node, client or serial with a certificate:",
                target,
                names.iter().map(String::as_str),
            ))
        }
        several => Err(Error::argument(
            format!("{target:?} names more than one holder"),
            format!("write one of: {}", list(several)),
        )),
    }
}

/// Clients that the cluster file has dropped, and whose every certificate is now revoked. Nothing
/// would ever be issued for them again.
fn dropped_clients<'c>(
    blueprint: &Blueprint,
    inventory: &Inventory,
    record: &Record,
    chosen: &'c [Issued],
) -> Vec<&'c str> {
    let mut holders = distinct(chosen.iter().map(|issued| issued.holder.as_str()));
    holders.retain(|holder| {
        let mut theirs = record.state.issued.iter().filter(|i| i.holder == *holder);
        holder.starts_with("clients/")
            && inventory.below(holder).next().is_some()
            && blueprint.folders.iter().all(|f| f.path != *holder)
            && theirs.all(|issued| issued.revoked.is_some())
            && !(record.unidentified.iter()).any(|path| path.starts_with(&format!("{holder}/")))
    });
    holders
}

/// The nodes that keep their own keys and hold a revoked one. A revocation cannot wait for their
/// requests.
fn waiting_folders(blueprint: &Blueprint, record: &Record) -> Vec<usize> {
    let holders: HashSet<_> = (record.state.issued.iter())
        .filter(|issued| issued.key_elsewhere && issued.revoked.is_some())
        .filter(|issued| record.in_files.contains(&issued.serial))
        .map(|issued| &issued.holder)
        .collect();
    (0..blueprint.folders.len())
        .filter(|folder| holders.contains(&blueprint.folders[*folder].path))
        .collect()
}

fn new_keys_on(node: &str) -> [Step; 2] {
    [
        Task::RequestKeys { node: node.into() }.into(),
        Task::SignRequests { node: node.into() }.into(),
    ]
}

fn request_for(blueprint: &Blueprint, folders: &[usize]) -> Vec<Step> {
    if folders.is_empty() {
        return Vec::new();
    }
    let names = list(
        folders
            .iter()
            .map(|folder| &blueprint.folders[*folder].path),
    );
    let text = format!(
        "{names} must wait for a CA that only answers requests. A member among them may be cut off meanwhile, so restart no other until it is back."
    );
    vec![
        Step::halt([""; 0], text),
        Step::suggest(
            "Write the requests, and follow the steps:",
            "certspan issue",
        ),
    ]
}

fn receipt(target: &str, revoked: &[Issued]) -> Finding {
    let serials: Vec<_> = revoked.iter().map(|issued| &issued.serial).collect();
    let finding = match revoked {
        [] => Finding::note(Code::Revoked, format!("{target} was already revoked")),
        _ => Finding::note(
            Code::Revoked,
            format!("revoked {}", count(revoked.len(), "certificate")),
        )
        .detail(list(&serials)),
    };
    finding
        .detail("a node accepts it until that node has the store's revocation lists")
        .about(holders(revoked))
        .evidence("serials", serials)
}

/// A revocation that some server will not hear of must not pass for one that took effect.
fn unenforced(
    blueprint: &Blueprint,
    chosen: &[Issued],
    now: Timestamp,
    has_list: impl Fn(&str) -> bool,
) -> Vec<Finding> {
    let profile = &blueprint.cluster.profile;
    let by_ca: Groups<_, _> = (chosen.iter())
        .filter(|issued| !profile.enforces_revocation(&issued.ca) || !has_list(&issued.ca))
        .map(|issued| (&issued.ca, issued.clone()))
        .collect();
    let warn = |(ca, theirs): (&String, Vec<Issued>)| {
        let end = theirs
            .iter()
            .map(|issued| issued.not_after)
            .max()
            .unwrap_or(now);
        Finding::warning(
            Code::Revoked,
            format!("what CA \"{ca}\" signed cannot be revoked, and works until {end}"),
        )
        .detail(match has_list(ca) {
            true => "not every server of this profile reads a revocation list for it; Kubernetes ignores them",
            false => "that CA only answers requests, so it gives no CRL",
        })
        .detail("its key is never certified again")
        .about(holders(&theirs))
        .evidence("serials", theirs.iter().map(|i| &i.serial).collect::<Vec<_>>())
        .fix(format!(
            "run `certspan ca rotate {ca}`; or remove that name's permissions, if nothing in use has the same name"
        ))
    };
    let mut findings = Vec::from_iter(by_ca.into_iter().map(warn));
    let holders = HashSet::<&String>::from_iter(holders(chosen));
    let folders = blueprint.folders.iter();
    findings.extend(
        folders
            .filter(|folder| holders.contains(&folder.path))
            .filter_map(shared_keys),
    );
    findings
}

/// Revoking a folder's certificates takes back none of the keys that it shares with others.
fn shared_keys(folder: &Folder) -> Option<Finding> {
    let cas = folder
        .bundles
        .iter()
        .filter_map(|bundle| bundle.ca_key.as_ref());
    let keys = Vec::from_iter(
        cas.chain(folder.key_pairs.iter().map(|pair| &pair.key))
            .map(|path| folder.relative(path)),
    );
    (!keys.is_empty()).then(|| {
        Finding::warning(Code::KeyExposed, format!("{} also holds {}, which this does not take back", folder.name, list(&keys)))
            .detail("whoever has a CA's key can sign any name, and whoever has a token key can forge tokens")
            .about([&folder.path])
            .fix("if its files were stolen, run `certspan ca rotate` for every CA; certspan cannot replace a token key in a running cluster")
    })
}

fn holders(certificates: &[Issued]) -> impl Iterator<Item = &String> {
    (certificates.iter().map(|issued| &issued.holder)).filter(|holder| *holder != NOBODY)
}
