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

/// What follows `prefix` in `path`, if `prefix` is whole segments of it.
pub(super) fn below<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))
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
