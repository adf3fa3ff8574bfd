//! Reading the host and the path that a caller names.

use percent_encoding::percent_decode_str;

/// The name or address in `host[:port]`, without an IPv6 address's brackets.
pub(super) fn host_name(authority: &str) -> Option<&str> {
    let (name, port) = match authority.strip_prefix('[') {
        Some(rest) => rest.split_once(']')?,
        None => authority.split_at(authority.find(':').unwrap_or(authority.len())),
    };
    let is_port = |port: &str| port.bytes().all(|byte| byte.is_ascii_digit());
    (!name.is_empty() && (port.is_empty() || port.strip_prefix(':').is_some_and(is_port))).then_some(name)
}

/// Whether some server could read a segment of `path` as `..`. nginx decodes `%2F` before it resolves
/// segments, Windows takes `\` for `/`, and Tomcat drops what follows a `;`.
pub(super) fn climbs(path: &str) -> bool {
    let decoded = std::borrow::Cow::from(percent_decode_str(path));
    let mut segments = decoded.split(|byte| matches!(byte, b'/' | b'\\'));
    segments.any(|segment| matches!(segment, [b'.', b'.'] | [b'.', b'.', b';', ..]))
}

/// Each way to cut `path` between segments within its first `longest` bytes, the longest start first.
pub(super) fn splits(path: &str, longest: usize) -> impl Iterator<Item = (&str, &str)> {
    let is_between = |at: &usize| path.as_bytes().get(*at).is_none_or(|byte| *byte == b'/');
    (0..=longest.min(path.len())).rev().filter(is_between).map(|at| path.split_at(at))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_a_name_and_at_most_a_port() {
        for (authority, name) in [
            ("localhost", Some("localhost")),
            ("127.0.0.1:8080", Some("127.0.0.1")),
            ("[::1]:80", Some("::1")),
            ("localhost:80@example.org", None),
            ("[::1].example.org", None),
            (":80", None),
        ] {
            assert_eq!(host_name(authority), name, "{authority}");
        }
    }
}
