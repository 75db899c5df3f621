//! Tells whether a disk is cut short, by whether its own tables lead past the end of its file.
//!
//! QEMU reads zeros there and says nothing, so the guest would be the first to notice.

use std::{fs::File, os::unix::fs::FileExt};

use nodeboot_api::Cause;

use crate::{
    disk::{QCOW, VDI, VHD, VHDX, VMDK, has_at},
    failure::{Explain, refused},
};

const SECTOR: u64 = 512;
/// QEMU opens no disk with a larger table.
const LARGEST_TABLE: u64 = 128 << 20;

pub(crate) struct DiskFile<'a> {
    pub file: &'a File,
    pub length: u64,
}

/// A header or a table. Fields past its end read as zero.
struct Block(Vec<u8>);

impl Block {
    fn big(&self, offset: usize, width: usize) -> u64 {
        self.0.get(offset..offset + width).map_or(0, big)
    }

    fn little(&self, offset: usize, width: usize) -> u64 {
        self.0.get(offset..offset + width).map_or(0, little)
    }
}

fn big(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn little(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn malformed(format: &str) -> Cause {
    refused(format!("it is a {format} whose header or tables are malformed"))
}

impl DiskFile<'_> {
    /// For every format but raw, which has no structure of its own.
    pub fn check_format(&self, head: &[u8]) -> Result<(), Cause> {
        let header = Block(head.to_vec());
        match head {
            _ if head.starts_with(QCOW) => self.qcow2(&header),
            _ if head.starts_with(VMDK) => self.vmdk(header),
            _ if head.starts_with(VHDX) => self.vhdx(),
            _ if has_at(head, 0x40, VDI) => self.vdi(&header),
            _ if head.starts_with(VHD) => self.dynamic_vhd(),
            _ => Ok(()),
        }
    }

    /// Goes by a raw disk's partition table, or by the file system that fills it.
    pub fn check_raw(&self, head: &[u8]) -> Result<(), Cause> {
        let (described, length) = (described_length(&Block(head.to_vec())), self.length);
        if described <= length.next_multiple_of(SECTOR) {
            return Ok(());
        }
        Err(refused(format!(
            "the disk is cut short: it has {length} bytes, and its partitions or file system take {described}\nhint: if it is published that way, give its hash"
        )))
    }

    fn require(&self, offset: u64, length: u64) -> Result<(), Cause> {
        match offset.saturating_add(length) {
            end if end <= self.length => Ok(()),
            end => Err(self.cut_short(format!("its tables need at least {end}"))),
        }
    }

    fn cut_short(&self, sign: impl std::fmt::Display) -> Cause {
        refused(format!("the disk is cut short: it has {} bytes, and {sign}", self.length))
    }

    fn read(&self, offset: u64, length: u64) -> Result<Block, Cause> {
        self.require(offset, length)?;
        if length > LARGEST_TABLE {
            return Err(refused("a table in the disk is over the limit of 128 MiB"));
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, offset).explain("cannot read the disk")?;
        Ok(Block(bytes))
    }

    /// Tables that overlap could make a small file take hours to read.
    fn spend(&self, budget: &mut u64, bytes: u64, format: &str) -> Result<(), Cause> {
        *budget = budget.checked_sub(bytes).ok_or_else(|| malformed(format))?;
        Ok(())
    }

    fn qcow2(&self, header: &Block) -> Result<(), Cause> {
        const OFFSET: u64 = 0x00ff_ffff_ffff_fe00;
        const COMPRESSED: u64 = 1 << 62;
        const ZEROS: u64 = 1;
        const EXTENDED_L2: u64 = 1 << 4;
        let (cluster_bits, size) = (header.big(20, 4), header.big(24, 8));
        if !(9..=21).contains(&cluster_bits) {
            return Err(malformed("qcow2"));
        }
        let has_subclusters = header.big(4, 4) == 3 && header.big(72, 8) & EXTENDED_L2 != 0;
        let (cluster, width) = (1 << cluster_bits, if has_subclusters { 16 } else { 8 });
        let offset_bits = 70 - cluster_bits;
        let (l1, mut budget) = (self.read(header.big(40, 8), header.big(36, 4) * 8)?, self.length);
        let tables = (0_u64..).zip(l1.0.chunks_exact(8).map(|entry| big(entry) & OFFSET));
        for (table, offset) in tables.filter(|(_, offset)| *offset != 0) {
            let l2 = self.read(offset, cluster)?;
            self.spend(&mut budget, cluster, "qcow2")?;
            let first = table * (cluster / width as u64);
            for (index, entry) in (first..).zip(l2.0.chunks_exact(width)) {
                let (descriptor, allocated) = (big(&entry[..8]), big(&entry[8..]) as u32);
                let in_use = size.saturating_sub(index.saturating_mul(cluster)).min(cluster);
                if descriptor & COMPRESSED != 0 {
                    // The length is given only in sectors, of which the last may be partial.
                    let offset = descriptor & ((1 << offset_bits) - 1);
                    let whole_sectors = (descriptor & (COMPRESSED - 1)) >> offset_bits;
                    self.require(offset / SECTOR * SECTOR, (whole_sectors * SECTOR).max(1))?;
                    continue;
                }
                let stored = match has_subclusters {
                    true => u64::from(32 - allocated.leading_zeros()) * (cluster / 32),
                    false if descriptor & ZEROS != 0 || descriptor & OFFSET == 0 => 0,
                    false => cluster,
                };
                if stored.min(in_use) > 0 {
                    self.require(descriptor & OFFSET, stored.min(in_use))?;
                }
            }
        }
        Ok(())
    }

    fn vmdk(&self, mut header: Block) -> Result<(), Cause> {
        const DIRECTORY_AT_END: u64 = u64::MAX;
        const COMPRESSED: u64 = 1 << 16;
        /// A compressed grain starts with its place in the disk and its length.
        const MARKER: u64 = 12;
        if header.little(56, 8) == DIRECTORY_AT_END {
            let footer = self.length.next_multiple_of(SECTOR).saturating_sub(2 * SECTOR);
            header = self.read(footer, SECTOR)?;
            if !header.0.starts_with(VMDK) {
                return Err(self.cut_short("the VMDK's footer is missing"));
            }
        }
        let bytes = |offset| header.little(offset, 8).saturating_mul(SECTOR);
        let (size, grain, per_table) = (bytes(12), bytes(20), header.little(44, 4));
        if grain == 0 || per_table == 0 {
            return Err(malformed("VMDK"));
        }
        let count = size.div_ceil(grain).div_ceil(per_table);
        let (directory, mut budget) = (self.read(bytes(56), count * 4)?, self.length);
        // Of the grain that is last in the file: its offset, and how much of it the disk uses.
        let mut last = None;
        let tables = (0_u64..).zip(directory.0.chunks_exact(4).map(little));
        for (table, sector) in tables.filter(|(_, sector)| *sector != 0) {
            let grains = self.read(sector * SECTOR, per_table * 4)?;
            self.spend(&mut budget, per_table * 4, "VMDK")?;
            let grains = (table * per_table..).zip(grains.0.chunks_exact(4).map(little));
            // 0 and 1 stand for a grain of zeros.
            let stored = grains.filter(|(_, sector)| *sector > 1).map(|(index, sector)| {
                (sector * SECTOR, size.saturating_sub(index.saturating_mul(grain)).min(grain))
            });
            last = last.max(stored.max());
        }
        match last {
            Some((offset, _)) if header.little(8, 4) & COMPRESSED != 0 => {
                self.require(offset + MARKER, self.read(offset, MARKER)?.little(8, 4))
            }
            Some((offset, in_use)) => self.require(offset, in_use),
            None => Ok(()),
        }
    }

    /// QEMU checks the blocks, but not that the table which lists them is all there.
    fn vhdx(&self) -> Result<(), Cause> {
        let table = self.read(192 << 10, 64 << 10)?;
        let mut regions = table.0[16..].chunks_exact(32).take(table.little(8, 4) as usize);
        regions.try_for_each(|one| self.require(little(&one[16..24]), little(&one[24..28])))
    }

    fn vdi(&self, header: &Block) -> Result<(), Cause> {
        let [start, block, extra, allocated] =
            [0x158, 0x178, 0x17c, 0x184].map(|offset| header.little(offset, 4));
        self.require(start, allocated.saturating_mul(block + extra))
    }

    /// It ends with a copy of its header, which old programs wrote one byte short.
    fn dynamic_vhd(&self) -> Result<(), Cause> {
        let tail = self.read(self.length.saturating_sub(SECTOR), SECTOR)?.0;
        let has_footer = self.length > SECTOR && (has_at(&tail, 0, VHD) || has_at(&tail, 1, VHD));
        has_footer.then_some(()).ok_or_else(|| self.cut_short("the VHD's footer is missing"))
    }
}

/// The length that a raw disk's first bytes say it has, or zero where they do not say.
fn described_length(head: &Block) -> u64 {
    const PROTECTIVE: u64 = 0xee;
    const EXT_64_BIT: u64 = 0x80;
    let has = |offset, magic: &[u8]| has_at(&head.0, offset, magic);
    // The backup of a GPT's header is in the disk's last sector.
    if let Some(sector) = [512, 4096].into_iter().find(|sector| has(*sector, b"EFI PART")) {
        return head.little(sector + 32, 8).saturating_add(1).saturating_mul(sector as u64);
    }
    if has(0x8000, b"\x01CD001") {
        return head.little(0x8050, 4) * head.little(0x8080, 2);
    }
    let partitions = [446, 462, 478, 494];
    // A boot sector with no table may have code there.
    if has(510, b"\x55\xaa") && partitions.iter().all(|at| head.little(*at, 1) & 0x7f == 0) {
        let used =
            partitions.iter().filter(|at| ![0, PROTECTIVE].contains(&head.little(*at + 4, 1)));
        let ends = used.map(|at| (head.little(at + 8, 4) + head.little(at + 12, 4)) * SECTOR);
        if let Some(end) = ends.max() {
            return end;
        }
    }
    if has(0x438, b"\x53\xef") && head.little(0x418, 4) <= 6 && head.little(0x44c, 4) <= 1 {
        let high = if head.little(0x460, 4) & EXT_64_BIT != 0 { head.little(0x550, 4) } else { 0 };
        return (high << 32 | head.little(0x404, 4)).saturating_mul(1024 << head.little(0x418, 4));
    }
    if has(0, b"XFSB") { head.big(8, 8).saturating_mul(head.big(4, 4)) } else { 0 }
}
