//! The end of a log, as messages quote it.

/// Enough for a stack trace's point, and few enough to read.
const LINES: usize = 20;

/// The last lines that are not blank, each indented on a line of its own.
pub fn last_lines<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let lines: Vec<_> = lines.filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(LINES)..].iter().flat_map(|line| ["\n  ", line]).collect()
}
