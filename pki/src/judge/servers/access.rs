//! `file-unreadable`: a server's user may not read a file that its settings name.

use super::Servers;
use crate::base::groups::{Groups, distinct};
use crate::base::text::{join, list, shell_word};
use crate::judge::Judge;
use crate::model::servers::Server;
use crate::report::{Code, Finding};

impl Servers<'_> {
    pub(super) fn check_access(&mut self, judge: &mut Judge) {
        for index in 0..self.all.len() {
            let server = self.server(index);
            if let Some(finding) = unreadable(&self.name(index), server) {
                let flags = barred_but_reloaded(server).unwrap_or(vec![""]);
                let flags = Vec::from_iter(flags.into_iter().map(|flag| (index, flag)));
                self.blame(judge, finding, &flags);
            }
        }
    }
}

/// The flags whose files a running server cannot read, if it reads each at every handshake.
/// Then only their ports fail, and they recover without a restart.
fn barred_but_reloaded(server: &Server) -> Option<Vec<&'static str>> {
    server.process.as_ref()?;
    let barred = server.settings.iter().filter(|own| own.barrier.is_some());
    barred
        .map(|own| {
            let (flag, rule) = server.program.settings.get_key_value(&*own.flag)?;
            rule.reloads.then_some(flag.as_str())
        })
        .collect()
}

/// One finding for all the files that a server's user cannot read.
pub(crate) fn unreadable(name: &str, server: &Server) -> Option<Finding> {
    let barred = Vec::from_iter(
        server
            .settings
            .iter()
            .filter_map(|own| Some((own.path.as_ref()?, own.barrier.as_ref()?))),
    );
    let user = &barred.first()?.1.user;
    let files = distinct(barred.iter().map(|(path, _)| *path));
    let mut finding = Finding::error(
        Code::FileUnreadable,
        format!("{name} runs as {user}, who cannot read {}", list(&files)),
    );
    let mut commands = Vec::new();
    for (_, barriers) in
        Groups::from_iter(barred.iter().map(|(_, barrier)| (&barrier.path, *barrier)))
    {
        let (barrier, path) = (barriers[0], shell_word(&barriers[0].path));
        finding = finding.detail(format!(
            "{} belongs to {}, with mode {:04o}",
            barrier.path, barrier.owner, barrier.mode
        ));
        commands.push(match (barrier.is_folder, barrier.owner == *user) {
            // Entering a folder shows no file that is closed itself.
            (true, false) => format!("chmod go+x {path}"),
            (true, true) => format!("chmod u+x {path}"),
            (false, false) => format!("chown {} {path} && chmod u+r {path}", shell_word(user)),
            (false, true) => format!("chmod u+r {path}"),
        });
    }
    let then = match barred_but_reloaded(server) {
        Some(_) => "no restart is needed".into(),
        None => format!("then {}", server.restart(false)),
    };
    let fix = format!("run `{}`; {then}", join(commands, " && "));
    Some(
        finding
            .about(&files)
            .logged_as(format!("open {}: permission denied", files[0]))
            .fix(fix),
    )
}
