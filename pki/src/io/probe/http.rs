//! Reading one HTTP/1.1 reply. etcd may keep the connection open, so its end proves nothing.

use std::io::{self, ErrorKind};

use httparse::Status;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::base::timestamp::Timestamp;
use crate::model::observation::{Ending, Reply};

/// Fails only if the server said nothing at all.
pub(crate) async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<(Ending, Reply)> {
    let mut bytes = Vec::with_capacity(1024);
    loop {
        let has_ended = match stream.read_buf(&mut bytes).await {
            Ok(0) if bytes.is_empty() => return Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if bytes.is_empty() => return Err(error),
            read => !matches!(read, Ok(1..)),
        };
        if bytes.len() > LONGEST {
            return Ok((Ending::ReplyEndless, Reply::default()));
        }
        let (status, reply) = parse(&bytes, has_ended);
        if reply.is_some() || has_ended {
            return Ok((Ending::Answered(status), reply.unwrap_or_default()));
        }
    }
}

/// The status as soon as there is one, and the reply once it is whole. Another protocol's reply
/// is whole at once, with no status.
fn parse(bytes: &[u8], has_ended: bool) -> (Option<u16>, Option<Reply>) {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    let rest = match response.parse(bytes) {
        Ok(Status::Complete(length)) => &bytes[length..],
        Ok(Status::Partial) => return (response.code, None),
        Err(_) => return (response.code, Some(Reply::default())),
    };
    let header = |name: &str| {
        let found = response
            .headers
            .iter()
            .find(|header| header.name.eq_ignore_ascii_case(name));
        str::from_utf8(found?.value).ok().map(str::trim)
    };
    let body = match header("content-length").and_then(|length| length.parse().ok()) {
        _ if matches!(response.code, Some(204 | 304)) => Some(Vec::new()),
        _ if header("transfer-encoding").is_some() => join_chunks(rest),
        Some(length) => rest.get(..length).map(<[u8]>::to_vec),
        None => has_ended.then(|| rest.to_vec()),
    };
    let cluster_id = header("x-etcd-cluster-id").map(str::to_owned);
    let date = header("date").and_then(Timestamp::from_rfc2822);
    (
        response.code,
        body.map(|body| Reply {
            cluster_id,
            body,
            date,
        }),
    )
}

fn join_chunks(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let Ok(Status::Complete((start, size))) = httparse::parse_chunk_size(rest) else {
            return None;
        };
        if size == 0 {
            return Some(body);
        }
        let (chunk, after) = rest[start..].split_at_checked(size.try_into().ok()?)?;
        body.extend(chunk);
        rest = after.get(2..)?;
    }
}

pub(super) const LONGEST: usize = 1 << 20;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[tokio::test]
    async fn the_limit_holds_on_both_sides() {
        let mut reply = b"HTTP/1.1 200 OK\r\n\r\n".to_vec();
        reply.resize(LONGEST, b'x');
        assert_eq!(
            read(&mut &reply[..]).await.unwrap().0,
            Ending::Answered(Some(200))
        );
        reply.push(b'x');
        assert_eq!(read(&mut &reply[..]).await.unwrap().0, Ending::ReplyEndless);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_body_is_whole_only_at_its_end(chunks in prop::collection::vec("[a-f0-9\r\n]{1,20}", 1..4)) {
            let body = chunks.concat();
            let framed: String = chunks.iter().map(|c| format!("{:x}\r\n{c}\r\n", c.len())).collect();
            for framing in [
                format!("Transfer-Encoding: chunked\r\n\r\n{framed}0\r\n"),
                format!("content-length: {}\r\n\r\n{body}", body.len()),
            ] {
                let bytes = format!("HTTP/1.1 200 OK\r\n{framing}").into_bytes();
                prop_assert!((1..bytes.len()).all(|end| parse(&bytes[..end], false).1.is_none()));
                prop_assert_eq!(parse(&bytes, false).1.unwrap().body, body.as_bytes());
            }
        }
    }
}
