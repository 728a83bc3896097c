//! Saying which of a server's settings could not be judged, and why.

use super::Servers;
use crate::base::groups::Groups;
use crate::base::text::list;
use crate::judge::Judge;
use crate::model::files::Content;
use crate::model::servers::{Kind, Server};

impl Servers<'_> {
    pub(super) fn skip_the_unseen(&self, judge: &mut Judge, index: usize, server: &Server) {
        (server.unread.iter().chain(&server.skipped)).for_each(|(what, why)| judge.skip(what, why));
        let mut unseen = Groups::default();
        for setting in server
            .settings
            .iter()
            .filter(|own| own.kind.is_file() || own.kind == Kind::Urls)
        {
            let item = setting
                .path
                .as_ref()
                .and_then(|path| self.files.items.get(path));
            let why = match item {
                _ if !setting.is_known() => "its value is known only when it starts",
                Some(item) if item.content == Content::Unread => {
                    item.why_unread.as_deref().unwrap_or("it cannot be read")
                }
                None if setting.kind.is_file()
                    && setting.path.is_none()
                    && !server.lacks_volume(setting) =>
                {
                    "its file is not at hand"
                }
                _ => continue,
            };
            unseen.add(why, &setting.name);
        }
        for (why, names) in unseen {
            judge.skip(format!("{} of {}", list(names), self.name(index)), why);
        }
        let is_plain = |rule| {
            server.get(rule).is_some() && server.list(rule).all(|url| url.starts_with("http://"))
        };
        for rule in server
            .program
            .listeners
            .iter()
            .filter(|rule| is_plain(&rule.urls))
        {
            judge.skip(
                format!("{} of {}", rule.service.name(), self.name(index)),
                "it speaks plain HTTP",
            );
        }
    }
}
