//! The soak's commands and their replies, in each of the three protocols.

use crate::Result;
use crate::binary::{self, HEADER_BYTES, Header};
use crate::client::{self, Client, unexpected};
use crate::load::workload::Protocol;

/// In text one multiget, and otherwise a get for each key.
pub fn write_get(protocol: Protocol, keys: &[String], requests: &mut Vec<u8>) {
    match protocol {
        Protocol::Text => client::write_get(requests, keys),
        Protocol::Meta => {
            keys.iter().for_each(|key| requests.extend(format!("mg {key} v\r\n").bytes()))
        }
        Protocol::Binary => {
            keys.iter().for_each(|key| packet(binary::GET, &[], key, &[], requests))
        }
    }
}

pub fn write_set(
    protocol: Protocol,
    key: &str,
    ttl_secs: u32,
    value: &[u8],
    requests: &mut Vec<u8>,
) {
    match protocol {
        Protocol::Text => client::write_set(requests, key, ttl_secs, "", value),
        Protocol::Meta => {
            client::write_block(requests, &format!("ms {key} {} T{ttl_secs}", value.len()), value)
        }
        Protocol::Binary => {
            packet(binary::SET, &binary::set_extras(0, ttl_secs), key, value, requests)
        }
    }
}

pub fn write_append(protocol: Protocol, key: &str, value: &[u8], requests: &mut Vec<u8>) {
    match protocol {
        Protocol::Text => {
            client::write_block(requests, &format!("append {key} 0 0 {}", value.len()), value)
        }
        Protocol::Meta => {
            client::write_block(requests, &format!("ms {key} {} MA", value.len()), value)
        }
        Protocol::Binary => packet(binary::APPEND, &[], key, value, requests),
    }
}

pub fn write_delete(protocol: Protocol, key: &str, requests: &mut Vec<u8>) {
    match protocol {
        Protocol::Text => requests.extend(format!("delete {key}\r\n").bytes()),
        Protocol::Meta => requests.extend(format!("md {key}\r\n").bytes()),
        Protocol::Binary => packet(binary::DELETE, &[], key, &[], requests),
    }
}

fn packet(opcode: u8, extras: &[u8], key: &str, value: &[u8], requests: &mut Vec<u8>) {
    let header = binary::request(opcode, extras.len(), key.len(), value.len());
    [&header, extras, key.as_bytes(), value]
        .iter()
        .for_each(|part| requests.extend_from_slice(part));
}

/// The reply to [`write_get`]: a value or a miss for each key.
pub fn read_values(
    protocol: Protocol,
    keys: &[String],
    client: &mut Client,
) -> Result<Vec<Option<Vec<u8>>>> {
    let meta = |client: &mut Client| match client.line()? {
        "EN" => Ok(None),
        line => {
            let length =
                line.strip_prefix("VA ").ok_or_else(|| unexpected(line.as_bytes()))?.parse()?;
            client.block(length).map(Some)
        }
    };
    let binary = |client: &mut Client| match read_packet(client)? {
        (Header { opcode: binary::GET, status: binary::NOT_FOUND, .. }, _) => Ok(None),
        (Header { opcode: binary::GET, status: binary::OK, .. }, ref body)
            if let Some(value) = body.strip_prefix(&[0; binary::FLAGS_BYTES]) =>
        {
            Ok(Some(value.to_vec()))
        }
        (_, body) => Err(unexpected(&body)),
    };
    match protocol {
        Protocol::Text => client.values(keys),
        Protocol::Meta => keys.iter().map(|_| meta(client)).collect(),
        Protocol::Binary => keys.iter().map(|_| binary(client)).collect(),
    }
}

/// The reply to a set, an append or a delete.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Written {
    Done,
    /// The key was absent, or an append's result too large.
    Declined,
    OutOfMemory,
}

pub fn read_written(protocol: Protocol, client: &mut Client) -> Result<Written> {
    if protocol == Protocol::Binary {
        let (header, body) = read_packet(client)?;
        return match header.status {
            _ if header.opcode == binary::GET => Err(unexpected(&body)),
            binary::OK => Ok(Written::Done),
            binary::NOT_FOUND | binary::NOT_STORED => Ok(Written::Declined),
            binary::OUT_OF_MEMORY => Ok(Written::OutOfMemory),
            _ => Err(unexpected(&body)),
        };
    }
    match (protocol, client.line()?) {
        (Protocol::Text, "STORED" | "DELETED") | (Protocol::Meta, "HD") => Ok(Written::Done),
        (Protocol::Text, "NOT_STORED" | "NOT_FOUND") | (Protocol::Meta, "NS" | "NF") => {
            Ok(Written::Declined)
        }
        (_, line) if line.starts_with(client::OUT_OF_MEMORY) => Ok(Written::OutOfMemory),
        (_, line) => Err(unexpected(line.as_bytes())),
    }
}

fn read_packet(client: &mut Client) -> Result<(Header, Vec<u8>)> {
    let bytes = client.bytes(HEADER_BYTES)?;
    let header = bytes.first_chunk().and_then(Header::parse).ok_or_else(|| unexpected(&bytes))?;
    let body = client.bytes(header.body_bytes)?;
    Ok((header, body))
}
