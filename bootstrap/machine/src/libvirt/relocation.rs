//! A running domain's XML, with the paths that its files have on another host.

use std::path::{Path, PathBuf};

use quick_xml::{
    Reader, Writer,
    escape::unescape,
    events::{BytesStart, BytesText, Event},
};
use serde::{Deserialize, Serialize};

use crate::Folder;

/// Where a VM's files are on one host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MachinePaths {
    pub folder: PathBuf,
    /// In the order in which it has them.
    pub volumes: Vec<PathBuf>,
}

type Failure = Box<dyn std::error::Error>;

pub(super) fn relocate(
    xml: &str,
    from: &MachinePaths,
    to: &MachinePaths,
) -> Result<String, Failure> {
    let (mut reader, mut writer) = (Reader::from_str(xml), Writer::new(Vec::new()));
    loop {
        match reader.read_event()? {
            Event::Eof => return Ok(String::from_utf8(writer.into_inner())?),
            Event::Start(tag) if tag.name().as_ref() == "nvram" => {
                reader.read_to_end(tag.name())?;
                let path = Folder(to.folder.clone()).nvram();
                writer.write_event(Event::Start(tag.borrow()))?;
                writer.write_event(Event::Text(BytesText::new(&path.to_string_lossy())))?;
                writer.write_event(Event::End(tag.to_end()))?;
            }
            Event::Start(tag) => writer.write_event(Event::Start(with_paths(&tag, from, to)?))?,
            Event::Empty(tag) => writer.write_event(Event::Empty(with_paths(&tag, from, to)?))?,
            other => writer.write_event(other)?,
        }
    }
}

fn with_paths<'a>(
    tag: &BytesStart<'a>,
    from: &MachinePaths,
    to: &MachinePaths,
) -> Result<BytesStart<'a>, Failure> {
    let mut changed = tag.clone();
    changed.clear_attributes();
    for attribute in tag.attributes() {
        let attribute = attribute?;
        let value = unescape(&attribute.value)?;
        let mut pairs = from.volumes.iter().zip(&to.volumes).chain([(&from.folder, &to.folder)]);
        let moved = pairs.find_map(|(from, to)| {
            let rest = Path::new(&*value).strip_prefix(from).ok()?;
            Some(PathBuf::from_iter(to.iter().chain(rest)).to_string_lossy().into_owned())
        });
        changed.push_attribute((attribute.key.as_ref(), moved.as_deref().unwrap_or(&value)));
    }
    Ok(changed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_change_and_text_stays_text() {
        let from = MachinePaths { folder: "/a & b/vm".into(), volumes: vec!["/v/1.raw".into()] };
        let to = MachinePaths { folder: "/\"c\"/vm".into(), volumes: vec!["/<w>/1.raw".into()] };
        let xml = "<d><m folder='/a &amp; b/vm'/><s file='/a &amp; b/vm/root'>x</s><s file='/a &amp; b/vm2'/>\
            <s file='/v/1.raw'/><nvram>/n&amp;</nvram></d>";
        let moved = r#"<d><m folder="/&quot;c&quot;/vm"/><s file="/&quot;c&quot;/vm/root">x</s><s file="/a &amp; b/vm2"/><s file="/&lt;w&gt;/1.raw"/><nvram>/&quot;c&quot;/vm/nvram.fd</nvram></d>"#;
        assert_eq!(relocate(xml, &from, &to).unwrap(), moved);
    }
}
