//! What an image's configuration says to run, with its names looked up in the image's own files.

use nodeboot_api::Cause;
use serde::{Deserialize, Serialize};

use super::{
    erofs::Writer,
    tree::{Kind, Missing, Tree},
};
use crate::failure::{CANNOT_WRITE, Explain, refused};

/// Of /etc/passwd and /etc/group.
pub(super) const LARGEST_TABLE: u64 = 16 << 20;
/// Linux starts no program with much more.
const LARGEST_CONFIG: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    /// Entrypoint, and then Cmd.
    pub command: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// It exists, and no link leads to it.
    pub working_folder: String,
    pub user: u32,
    pub group: u32,
    pub home: String,
}

#[derive(Deserialize)]
struct Image {
    config: Option<Config>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Config {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    pub user: Option<String>,
    pub stop_signal: Option<String>,
}

impl Config {
    pub fn parse(bytes: &[u8]) -> Result<Self, Cause> {
        let image: Image = serde_json::from_slice(bytes)
            .map_err(|error| refused(format!("its configuration: {error}")))?;
        Ok(image.config.unwrap_or_default())
    }
}

impl Launch {
    pub(super) fn of(config: &[u8], tree: &mut Tree, disk: &mut Writer) -> Result<Self, Cause> {
        let Config { entrypoint, cmd, env, working_dir, user, .. } = Config::parse(config)?;
        let (command, env): (Vec<_>, _) =
            (entrypoint.into_iter().chain(cmd).flatten().collect(), env.unwrap_or_default());
        let words = || command.iter().chain(&env).chain(&working_dir);
        if words().any(|word| word.contains('\0'))
            || words().map(String::len).sum::<usize>() > LARGEST_CONFIG
        {
            return Err(refused(
                "its command and variables hold a NUL byte, or are over the limit of 1 MiB",
            ));
        }
        let (_, working_folder) =
            tree.walk(working_dir.unwrap_or_default().as_bytes(), Missing::Make)?;
        let [users, groups] = ["etc/passwd", "etc/group"].map(|path| table(tree, disk, path));
        let (user, group, home) = account(&user.unwrap_or_default(), &users?, &groups?)?;
        let variables =
            env.iter().filter_map(|pair| pair.split_once('=')).filter(|(name, _)| !name.is_empty());
        Ok(Self {
            command,
            variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            working_folder: String::from_utf8_lossy(&working_folder).into(),
            user,
            group,
            home,
        })
    }
}

/// Empty where the image has none.
fn table(tree: &mut Tree, disk: &mut Writer, path: &str) -> Result<String, Cause> {
    match tree.walk(path.as_bytes(), Missing::Fail).map(|(id, _)| &tree.nodes[id].kind) {
        Ok(Kind::File(extent)) if extent.length <= LARGEST_TABLE => {
            Ok(String::from_utf8_lossy(&disk.read(*extent).explain(CANNOT_WRITE)?).into())
        }
        _ => Ok(String::new()),
    }
}

/// The columns of the line that has this name or number. Empty if there is none.
pub(super) fn row<'a>(table: &'a str, name: &str) -> Vec<&'a str> {
    let column = if name.parse::<u32>().is_ok() { 2 } else { 0 };
    let mut rows = table.lines().map(|line| line.split(':').collect::<Vec<_>>());
    rows.find(|row| row.get(column) == Some(&name)).unwrap_or_default()
}

/// The user, group and home that `USER[:GROUP]` stands for, each by name or number.
fn account(asked: &str, users: &str, groups: &str) -> Result<(u32, u32, String), Cause> {
    let number = |row: &[&str], name: &str, file| {
        let found = name.parse().ok().or_else(|| row.get(2)?.parse().ok());
        found.ok_or_else(|| refused(format!("it runs as `{name}`, which is not in its {file}")))
    };
    let (user, group) = asked.split_once(':').unwrap_or((asked, ""));
    let user = if user.is_empty() { "0" } else { user };
    let own = row(users, user);
    let group = match group {
        "" => own.get(3).and_then(|group| group.parse().ok()).unwrap_or(0),
        name => number(&row(groups, name), name, "/etc/group")?,
    };
    Ok((number(&own, user, "/etc/passwd")?, group, own.get(5).unwrap_or(&"/").replace('\0', "")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_user_is_looked_up_as_docker_does() {
        let of = |asked| {
            account(asked, "root:x:0:0::/root:/bin/sh\napp:x:10:20::/home/app:\n", "staff:x:30:\n")
                .ok()
        };
        let expected = [
            (0, 0, "/root"),
            (10, 20, "/home/app"),
            (10, 30, "/home/app"),
            (10, 7, "/home/app"),
            (99, 0, "/"),
        ];
        assert_eq!(
            ["", "app", "10:staff", "app:7", "99"].map(of),
            expected.map(|(user, group, home)| Some((user, group, home.into())))
        );
        assert_eq!(["nobody", "app:none"].map(of), [None, None]);
    }
}
