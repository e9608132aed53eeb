//! `--once`: every table, as plain text or as JSON.

use std::io::{self, Write};

use serde_json::{Map, json};

use super::tables::{self, Cell, DataTable, Figure};
use super::timeline::Timeline;

/// The text form cuts long tables here. JSON has every row.
const MOST_TEXT_ROWS: usize = 20;

type TableBuilder = fn(&Timeline) -> DataTable;

/// The tables of each server, by their names in JSON.
const TABLES: [(&str, TableBuilder); 15] = [
    ("notices", tables::notices),
    ("shards", tables::shards),
    ("flash", tables::flash),
    ("compression", tables::compression),
    ("following", tables::following),
    ("hot_keys", tables::busiest_keys),
    ("heavy_keys", tables::heaviest_keys),
    ("prefixes", tables::prefixes),
    ("hosts", tables::hosts),
    ("users", tables::users),
    ("clients", tables::connections),
    ("latency", tables::latency),
    ("slowest", tables::slowest),
    ("sizing", tables::sizing),
    ("eviction_ages", tables::eviction_ages),
];

pub fn write_text(servers: &[Timeline], out: &mut impl Write) -> io::Result<()> {
    write_rows(&tables::pool(servers), out)?;
    for server in servers {
        if let Some(error) = &server.error {
            writeln!(out, "\n{error}")?;
            continue;
        }
        for (name, build) in TABLES {
            let mut table = build(server);
            let note = if table.note.is_empty() { "" } else { &format!(" ({})", table.note) };
            writeln!(out, "\n{} of {}{note}", table.title, server.address)?;
            if name != "shards" {
                table.rows.truncate(MOST_TEXT_ROWS);
            }
            write_rows(&table, out)?;
        }
    }
    Ok(())
}

fn write_rows(table: &DataTable, out: &mut impl Write) -> io::Result<()> {
    let Some(first) = table.rows.first() else { return writeln!(out, "{}", table.when_empty) };
    let widths = table.widths();
    let mut write_row = |row: &[Cell], text: fn(&Cell) -> String| {
        let cells = row.iter().zip(&widths).filter_map(|(cell, &width)| match cell.2 {
            Figure::Bar(..) => None,
            Figure::Text(_) => Some(format!("{:<width$}", text(cell))),
            _ => Some(format!("{:>width$}", text(cell))),
        });
        writeln!(out, "{}", Vec::from_iter(cells).join("  ").trim_end())
    };
    write_row(first, |(_, heading, _)| (*heading).to_owned())?;
    table.rows.iter().try_for_each(|row| write_row(row, |(.., value)| value.show()))
}

pub fn write_json(servers: &[Timeline], out: &mut impl Write) -> io::Result<()> {
    let mut summaries = objects(&tables::pool(servers));
    let total = summaries.last().cloned();
    summaries.truncate(servers.len());
    for (summary, server) in summaries.iter_mut().zip(servers) {
        match &server.error {
            Some(error) => _ = summary.insert("error".to_owned(), json!(error.to_string())),
            None => summary.extend(
                TABLES.map(|(name, build)| (name.to_owned(), json!(objects(&build(server))))),
            ),
        }
    }
    writeln!(out, "{:#}", json!({ "servers": summaries, "total": total }))
}

fn objects(table: &DataTable) -> Vec<Map<String, serde_json::Value>> {
    let field = |(name, _, value): &Cell| {
        let value = match (value, value.number()) {
            (Figure::Bar(..), _) => return None,
            (Figure::Text(text), _) => json!(text),
            (_, Some(whole)) if whole.fract() == 0.0 => json!(whole as i64),
            (_, number) => json!(number),
        };
        Some(((*name).to_owned(), value))
    };
    table.rows.iter().map(|row| row.iter().filter_map(field).collect()).collect()
}
