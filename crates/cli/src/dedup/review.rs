//! `veilmatch dedup cases`, `decide` and `audit`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use veilmatch::dedup::service::{AuditCursor, AuditEntry, AuditFilter, Case, Finding, Ruling};

use super::client::ListingClient;
use super::station::id_parser;
use crate::choice::one_of;
use crate::failure::Failure;

#[derive(Args)]
pub struct Decide {
    #[command(flatten)]
    client: ListingClient,
    /// The newcomer's id, or the case's token.
    #[arg(required_unless_present = "from", requires_all = ["finding", "reason"], value_parser = id_parser)]
    id: Option<String>,
    /// Whether the newcomer is the same as one of their matches.
    #[arg(value_parser = one_of([("same", Finding::Same), ("different", Finding::Different)]))]
    finding: Option<Finding>,
    /// Why, for the audit log. The nodes and every auditor can read it, so leave the matches' ids out.
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// The file of `cases --csv`, with its columns decision and reason filled in: CSV, or an Excel workbook.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["id", "reason"])]
    from: Option<PathBuf>,
}

#[derive(Args)]
pub struct Audit {
    #[command(flatten)]
    client: ListingClient,
    /// Only entries from this time on: a date in UTC such as 2027-03-01, or a time such as 2027-03-01T09:00+03:00.
    #[arg(long, value_name = "TIME", value_parser = |text: &str| time(text, Ok))]
    since: Option<Timestamp>,
    /// Only entries before this time, or up to the end of this date.
    #[arg(long, value_name = "TIME", value_parser = |text: &str| time(text, Date::tomorrow))]
    until: Option<Timestamp>,
    /// Only this station's entries.
    #[arg(long, value_name = "NAME")]
    station: Option<String>,
    /// Only entries about this id.
    #[arg(long)]
    id: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("write a date as 2027-03-01, or a time with its offset, as 2027-03-01T09:00Z")]
struct BadTime;

/// A time, or the midnight that starts the `day` that a date stands for.
fn time(text: &str, day: fn(Date) -> Result<Date, jiff::Error>) -> Result<Timestamp, BadTime> {
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    let midnight = || day(Date::strptime("%F", text)?)?.to_zoned_datetime(TimeZone::UTC);
    midnight()
        .map(|midnight| midnight.timestamp())
        .map_err(|_| BadTime)
}

pub fn cases(client: &ListingClient) -> Result<(), Failure> {
    let station = client.station()?;
    let mut page = station.cases(None)?;
    let title = format!("{:20}  {:16}  {:16}  MATCHES", "OPENED", "ID", "STATION");
    let mut list = client.format.start(&Case::HEADINGS, &title)?;
    let mut count = 0;
    while let Some(last) = page.last() {
        for case in &page {
            let Case {
                opened,
                id,
                station,
                ..
            } = case;
            let line = || {
                format!(
                    "{opened}  {id:16}  {station:16}  {}",
                    case.matches_in_words()
                )
            };
            list.add(case, || case.cells(), line)?;
        }
        list.flush()?;
        count += page.len();
        page = station.cases(Some(&last.token))?;
    }
    Ok(list.finish(&format!("\n{count} open"))?)
}

impl Decide {
    pub fn run(self) -> Result<(), Failure> {
        let station = self.client.station()?;
        let mut rulings = Vec::new();
        if let Some(path) = &self.from {
            let review = station.read_review(path)?;
            if review.undecided > 0 {
                writeln!(
                    io::stderr(),
                    "{} of the cases have no decision, and stay open.",
                    review.undecided
                )?;
            }
            rulings = review.rulings;
        } else if let Some(case) = self.id
            && let Some(finding) = self.finding
            && let Some(reason) = self.reason
        {
            rulings.push(Ruling {
                case,
                finding,
                reason,
            });
        }
        self.client.report(
            &rulings,
            |ruling| &ruling.case,
            |batch| station.decide(batch),
        )
    }
}

impl Audit {
    const HEADINGS: [&str; 9] = [
        "number",
        "time",
        "organisation",
        "station",
        "operation",
        "id",
        "outcome",
        "detail",
        "reason",
    ];

    pub fn run(self) -> Result<(), Failure> {
        let station = self.client.station()?;
        let mut cursor = AuditCursor::new(AuditFilter {
            since: self.since,
            until: self.until,
            station: self.station,
            id: self.id,
        });
        let mut next = station.audit(&mut cursor)?;
        let title = format!(
            "{:20}  {:16}  {:9}  {:16}  {:9}  DETAIL",
            "TIME", "STATION", "OPERATION", "ID", "OUTCOME"
        );
        let mut list = self.client.format.start(&Self::HEADINGS, &title)?;
        let mut shown = 0;
        while let Some(entries) = next {
            for entry in &entries {
                list.add(entry, || cells(entry), || line(entry))?;
            }
            list.flush()?;
            shown += entries.len();
            next = station.audit(&mut cursor)?;
        }
        Ok(list.finish(&format!(
            "\n{shown} of {} entries. The chain is whole and the same at all three nodes, and ends in {}",
            cursor.checked(),
            cursor.hash()
        ))?)
    }
}

fn cells(entry: &AuditEntry) -> [String; 9] {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    [
        entry.number.to_string(),
        entry.time.to_string(),
        text(&entry.organisation),
        text(&entry.station),
        entry.operation.clone(),
        if entry.erased {
            "(erased)".to_owned()
        } else {
            text(&entry.id)
        },
        entry.outcome.clone(),
        text(&entry.detail),
        text(&entry.reason),
    ]
}

fn line(entry: &AuditEntry) -> String {
    let [_, time, _, station, operation, id, outcome, detail, reason] = cells(entry);
    let colon = if reason.is_empty() { "" } else { ": " };
    format!("{time}  {station:16}  {operation:9}  {id:16}  {outcome:9}  {detail}{colon}{reason}")
}
