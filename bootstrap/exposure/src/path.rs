//! Keeps a request inside its path prefix, however the guest reads paths.

use percent_encoding::percent_decode;

/// No server decodes more often than this, and each round costs a pass.
const DECODINGS: usize = 4;

pub fn check_prefix(prefix: &str) -> Result<(), &'static str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~:@+,=".contains(&byte);
    (prefix.bytes().all(is_plain) && loosest_reading(prefix).is_some_and(|read| read == prefix))
        .then_some(())
        .ok_or("it must start with / and hold no empty or dot segment and no escape")
}

/// Whole segments only: `/app` does not hold `/apple`.
pub fn is_under(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The path as the most forgiving server would take it: decoded again and again, with `\` for
/// `/`, and without `;parameters` or empty segments. Nothing if that has a dot segment.
pub fn loosest_reading(path: &str) -> Option<String> {
    let mut bytes = path.as_bytes().to_vec();
    let mut decode = || {
        let decoded: Vec<u8> = percent_decode(&bytes).collect();
        std::mem::replace(&mut bytes, decoded).len() == bytes.len()
    };
    (0..DECODINGS).find(|_| decode())?;
    let mut reading = String::new();
    for segment in String::from_utf8_lossy(&bytes).split(['/', '\\']) {
        match segment.split([';', '\0', '?', '#']).next().unwrap_or_default().trim() {
            "" => {}
            "." | ".." => return None,
            segment => reading.extend(["/", segment]),
        }
    }
    Some(reading)
}

#[derive(Debug, PartialEq, Eq)]
pub enum Miss {
    NoDoor,
    /// A guest might take the path for one outside the frontend that it matches.
    Ambiguous,
}

/// The candidate with the longest prefix that holds the path; the earliest among equals.
pub fn choose<'a, T>(
    candidates: impl Iterator<Item = (&'a str, T)> + Clone,
    path: &str,
) -> Result<T, Miss> {
    let holding = candidates.clone().filter(|(prefix, _)| is_under(path, prefix));
    let longest = holding.min_by_key(|(prefix, _)| std::cmp::Reverse(prefix.len()));
    let (chosen, frontend) = longest.ok_or(Miss::NoDoor)?;
    if candidates.clone().all(|(prefix, _)| prefix.is_empty()) {
        return Ok(frontend);
    }
    let reading = loosest_reading(path).ok_or(Miss::Ambiguous)?.to_ascii_lowercase();
    let mut deeper = candidates.filter(|(prefix, _)| prefix.len() > chosen.len());
    if deeper.any(|(prefix, _)| is_under(&reading, &prefix.to_ascii_lowercase())) {
        return Err(Miss::Ambiguous);
    }
    Ok(frontend)
}
