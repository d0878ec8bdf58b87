//! A person's Shamir shares as bytes, for stores, shards and envelopes of version 1.
//!
//! First comes a word whose low three bits say whether there is a left eye, a right one and a face. Each
//! eye is its residues, low byte first. A face is the name of its length and centre, and then its residues
//! modulo each prime.

#[cfg(feature = "server")]
use veilmatch_dedup::Record;
use veilmatch_dedup::{Parameters, PersonShare, ShamirShare};
use veilmatch_kernels::Secret;

type Eyes = [Option<ShamirShare>; 2];
/// The two runs of bytes of a face.
type FaceBytes<'a> = Option<[&'a [u8]; 2]>;

/// Why some bytes are not a share under a cluster's parameters.
#[cfg(feature = "server")]
#[derive(Debug, thiserror::Error)]
pub(crate) enum Misfit {
    #[error("a share has the wrong size")]
    Size,
    #[error("a face has another length or centre than [faces] in this node's cluster file")]
    OtherFaces,
}

fn pack(parameters: &Parameters, prefix: &[u8], eyes: &Eyes, face: FaceBytes<'_>) -> Secret<u8> {
    let [left, right] = eyes
        .each_ref()
        .map(|eye| eye.as_deref().map_or(&[][..], Secret::view));
    let space = face.and(parameters.faces()).map(|rules| rules.space().0);
    let present = u8::from(eyes[0].is_some())
        | u8::from(eyes[1].is_some()) << 1
        | u8::from(face.is_some()) << 2;
    let [first, second] = face.unwrap_or_default();
    let space = space.as_slice().as_flattened();
    Secret::concat(&[prefix, &[present, 0], left, right, space, first, second])
}

/// What a station seals to a node in an envelope of version 1, which has no face.
pub(crate) fn pack_share(parameters: &Parameters, share: &PersonShare) -> Secret<u8> {
    pack(parameters, &[], &share.eyes, None)
}

/// A record's shares after `prefix`. Its sharing is left out.
#[cfg(feature = "server")]
pub(crate) fn pack_record(parameters: &Parameters, prefix: &[u8], record: &Record) -> Secret<u8> {
    let face = record.face.as_ref();
    let face = face.map(|face| face.each_ref().map(|share| share.view()));
    pack(parameters, prefix, &record.eyes, face)
}

#[cfg(feature = "server")]
pub(crate) fn unpack_record(
    parameters: &Parameters,
    bytes: &[u8],
    sharing: u64,
) -> Result<Record, Misfit> {
    let Some((&[present @ 1..=7, 0], mut rest)) = bytes.split_first_chunk() else {
        return Err(Misfit::Size);
    };
    let mut take = |size: usize| rest.split_off(..size).ok_or(Misfit::Size);
    let mut record = Record {
        sharing,
        ..Record::default()
    };
    for (side, eye) in record.eyes.iter_mut().enumerate() {
        if present >> side & 1 == 1 {
            let residues = take(size_of::<u16>() * parameters.share_len())?;
            *eye = Some(ShamirShare::from_bytes(residues));
        }
    }
    if present >> 2 == 1 {
        check_space(parameters, take(8)?)?;
        let size = size_of::<u16>() * parameters.face_share_len();
        record.face = Some([take(size)?, take(size)?].map(ShamirShare::from_bytes));
    }
    if !rest.is_empty() {
        return Err(Misfit::Size);
    }
    Ok(record)
}

#[cfg(feature = "server")]
pub(crate) fn check_space(parameters: &Parameters, space: &[u8]) -> Result<(), Misfit> {
    match parameters.faces() {
        Some(rules) if rules.space().0 == space => Ok(()),
        _ => Err(Misfit::OtherFaces),
    }
}

#[cfg(feature = "server")]
pub(crate) fn unpack_share(parameters: &Parameters, bytes: &[u8]) -> Result<PersonShare, Misfit> {
    let Record {
        eyes, face: None, ..
    } = unpack_record(parameters, bytes, 0)?
    else {
        return Err(Misfit::Size);
    };
    Ok(PersonShare {
        eyes,
        ..PersonShare::default()
    })
}
