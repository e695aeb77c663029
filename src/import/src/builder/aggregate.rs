//! Sequences and optionals, which exist only while importing: the module sees the tensors that they are made of.

use migraphx_ir::op::{PrefixScanSum, ScatterElements};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Reduction, Result, bail, ensure};

use super::frontend::Frontend;
use super::shorthand::Shorthand;
use super::{GraphBuilder, SIZE_LIMIT};

/// A value that is not a tensor.
#[derive(Clone)]
pub(crate) enum Aggregate {
    /// A sequence whose length is known now.
    List(DType, Vec<InsId>),
    /// Any other sequence.
    Packed(Packed),
    /// `value` is arbitrary where the bool scalar `present` is false.
    Optional { present: InsId, value: InsId },
}

/// A sequence of tensors of one rank, as two vectors.
#[derive(Clone, Copy)]
pub(crate) struct Packed {
    /// The elements of all the tensors, one after another.
    pub data: InsId,
    /// For each tensor, its number of elements and then its sizes.
    pub table: InsId,
    /// Unknown while the sequence can only be empty.
    pub rank: Option<usize>,
}

/// What a value is made of, so that it can be put together again from its tensors.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Tensor,
    Sequence { rank: Option<usize> },
    Optional(Box<Kind>),
}

impl Kind {
    /// The most specific kind that fits values of both kinds.
    pub fn unified(&self, other: &Kind) -> Result<Kind> {
        Ok(match (self, other) {
            (Self::Optional(a), Self::Optional(b)) => Self::Optional(Box::new(a.unified(b)?)),
            (Self::Optional(a), b) | (b, Self::Optional(a)) => Self::Optional(Box::new(a.unified(b)?)),
            (Self::Sequence { rank: None }, known @ Self::Sequence { .. })
            | (known @ Self::Sequence { .. }, Self::Sequence { rank: None }) => known.clone(),
            _ if self == other => self.clone(),
            _ => bail!(Unsupported, "a value is {self:?} on one path and {other:?} on another"),
        })
    }
}

impl Aggregate {
    pub fn try_map(&self, mut map: impl FnMut(InsId) -> Result<InsId>) -> Result<Self> {
        Ok(match self {
            Self::List(dtype, items) => {
                Self::List(*dtype, items.iter().map(|&item| map(item)).collect::<Result<_>>()?)
            }
            Self::Packed(packed) => {
                Self::Packed(Packed { data: map(packed.data)?, table: map(packed.table)?, ..*packed })
            }
            Self::Optional { present, value } => {
                Self::Optional { present: map(*present)?, value: map(*value)? }
            }
        })
    }
}

impl GraphBuilder {
    pub(crate) fn kind_of(&self, id: InsId) -> Kind {
        match self.aggregate(id) {
            None => Kind::Tensor,
            Some(Aggregate::List(_, items)) => {
                Kind::Sequence { rank: items.first().map(|&item| self.rank_of(item)) }
            }
            Some(Aggregate::Packed(packed)) => Kind::Sequence { rank: packed.rank },
            Some(Aggregate::Optional { value, .. }) => Kind::Optional(Box::new(self.kind_of(*value))),
        }
    }

    /// Appends the tensors of `id`, taken as a value of `kind`, to `tensors`.
    pub(crate) fn take_apart(&mut self, id: InsId, kind: &Kind, tensors: &mut Vec<InsId>) -> Result<()> {
        match (kind, self.aggregate(id).cloned()) {
            (Kind::Optional(inner), Some(Aggregate::Optional { present, value })) => {
                tensors.push(present);
                self.take_apart(value, inner, tensors)?;
            }
            (Kind::Optional(inner), _) => {
                tensors.push(self.scalar(DType::Bool, 1)?);
                self.take_apart(id, inner, tensors)?;
            }
            (Kind::Sequence { .. }, _) => {
                let packed = self.packed(id)?;
                tensors.extend([packed.data, packed.table]);
            }
            (Kind::Tensor, _) => tensors.push(id),
        }
        Ok(())
    }

    /// The value of `kind` that the next of `tensors` make.
    pub(crate) fn put_together(
        &mut self,
        kind: &Kind,
        tensors: &mut dyn Iterator<Item = InsId>,
    ) -> Result<InsId> {
        let mut next =
            || tensors.next().ok_or_else(|| migraphx_ir::error!(Internal, "a value lacks a tensor"));
        let aggregate = match kind {
            Kind::Tensor => return next(),
            Kind::Sequence { rank } => {
                Aggregate::Packed(Packed { data: next()?, table: next()?, rank: *rank })
            }
            Kind::Optional(inner) => {
                Aggregate::Optional { present: next()?, value: self.put_together(inner, tensors)? }
            }
        };
        self.add_aggregate(aggregate)
    }

    /// The sequence `id` in packed form.
    pub(crate) fn packed(&mut self, id: InsId) -> Result<Packed> {
        match self.aggregate(id).cloned() {
            Some(Aggregate::Packed(packed)) => Ok(packed),
            Some(Aggregate::List(dtype, items)) => Packed::of(self, dtype, &items),
            _ => bail!(Invalid, "needs a sequence"),
        }
    }
}

impl Packed {
    pub fn of(graph: &mut GraphBuilder, dtype: DType, items: &[InsId]) -> Result<Self> {
        let rank = items.first().map(|&item| graph.rank_of(item));
        let (mut pieces, mut table) = (vec![graph.vector(dtype, [])?], Vec::new());
        for &item in items {
            if Some(graph.rank_of(item)) != rank {
                bail!(
                    Unsupported,
                    "tensors of different ranks share a sequence whose length is known only at run time"
                );
            }
            pieces.push(graph.flatten(item)?);
            table.extend([graph.shape_of(item).elements()].into_iter().chain(graph.dims_of(item)));
        }
        let len = table.len();
        Ok(Self { data: graph.concat(&pieces, 0)?, table: graph.sizes_tensor(table, &[len])?, rank })
    }

    fn width(&self) -> Dim {
        (self.rank.unwrap_or(0) + 1).into()
    }

    pub fn len(&self, graph: &GraphBuilder) -> Dim {
        graph.shape_of(self.table).elements().div_floor(&self.width())
    }

    fn rows(&self, graph: &mut GraphBuilder) -> Result<InsId> {
        graph.reshape(self.table, &[self.len(graph), self.width()])
    }

    /// The tensors before `position`, and those from it on.
    pub fn split_at(&self, graph: &mut GraphBuilder, position: &Dim) -> Result<[Self; 2]> {
        let rows = self.rows(graph)?;
        let (rows, counts) = (graph.slice(rows, 0, 0, position)?, position * self.width());
        let sizes = graph.select(rows, 1, 0)?;
        let elements = graph.reduce_squeezed(Reduction::Sum, sizes, &[0])?;
        let elements = graph.count(elements, &SIZE_LIMIT.into())?;
        let mut side = |data: [Dim; 2], table: [Dim; 2]| -> Result<Self> {
            let ([data_start, data_end], [table_start, table_end]) = (data, table);
            let data = graph.slice(self.data, 0, data_start, data_end)?;
            Ok(Self { data, table: graph.slice(self.table, 0, table_start, table_end)?, rank: self.rank })
        };
        let before = side([Dim::ZERO, elements.clone()], [Dim::ZERO, counts.clone()])?;
        Ok([before, side([elements, SIZE_LIMIT.into()], [counts, SIZE_LIMIT.into()])?])
    }

    pub fn chained(graph: &mut GraphBuilder, parts: &[Self]) -> Result<Self> {
        let rank = parts.iter().find_map(|part| part.rank);
        ensure!(
            parts.iter().all(|part| part.rank.is_none() || part.rank == rank),
            "a sequence's tensors differ in rank"
        );
        let (data, tables): (Vec<InsId>, Vec<InsId>) =
            parts.iter().map(|part| (part.data, part.table)).unzip();
        Ok(Self { data: graph.concat(&data, 0)?, table: graph.concat(&tables, 0)?, rank })
    }

    /// The sizes of the tensor at `position`. A position past the end fails when the model runs.
    fn dims_at(&self, graph: &mut GraphBuilder, position: &Dim) -> Result<Vec<Dim>> {
        ensure!(self.rank.is_some(), "the sequence is empty");
        let rows = self.rows(graph)?;
        let row = graph.select(rows, 0, position)?;
        Ok(graph.read_sizes(row, 0, SIZE_LIMIT)?.split_off(1))
    }

    pub fn at(&self, graph: &mut GraphBuilder, position: &Dim) -> Result<InsId> {
        let (dims, [_, rest]) = (self.dims_at(graph, position)?, self.split_at(graph, position)?);
        let elements = graph.slice(rest.data, 0, 0, Dim::product(&dims))?;
        graph.reshape(elements, &dims)
    }

    /// The tensors, which have equal sizes, along a new `axis`.
    pub fn stacked(&self, graph: &mut GraphBuilder, axis: usize) -> Result<InsId> {
        let dims = [vec![self.len(graph)], self.dims_at(graph, &Dim::ZERO)?].concat();
        let rows = graph.reshape(self.data, &dims)?;
        graph.move_axis(rows, 0, axis)
    }

    /// The tensors concatenated along `axis`.
    pub fn concatenated(&self, graph: &mut GraphBuilder, axis: usize) -> Result<InsId> {
        let mut dims = self.dims_at(graph, &Dim::ZERO)?;
        let (outer, inner, rows) =
            (Dim::product(&dims[..axis]), Dim::product(&dims[axis + 1..]), self.rows(graph)?);
        let lengths = graph.select(rows, 1, axis + 1)?;
        let length = graph.reduce_squeezed(Reduction::Sum, lengths, &[0])?;
        dims[axis] = graph.count(length, &SIZE_LIMIT.into())?;
        if outer.is(1) {
            return graph.reshape(self.data, &dims);
        }
        // As matrices of `outer` rows the tensors lie side by side. Each column finds the one that it is from.
        let (columns, widths) = (&dims[axis] * &inner, graph.mul(lengths, &inner)?);
        let starts = graph.add(PrefixScanSum { axis: 0, exclusive: true, reverse: false }, &[widths])?;
        let marks = [graph.full(DType::I64, &[&columns + 1], 0.0)?, starts, graph.filled_like(starts, 1)?];
        let marks = graph.add(
            ScatterElements { combine: Some(Binary::Add), axis: 0, skip_out_of_bounds: false },
            &marks,
        )?;
        let started = graph.add(PrefixScanSum::default(), &[marks])?;
        let started = graph.slice(started, 0, 0, &columns)?;
        let owner = graph.sub(started, 1.0)?;
        let (start, width) = (graph.gather(starts, 0, owner)?, graph.gather(widths, 0, owner)?);
        let (row, column) = (graph.iota(DType::I64, &outer, 1)?, graph.iota(DType::I64, &columns, 0)?);
        let first = graph.affine(start, &outer - 1, column)?;
        let index = graph.affine(row, width, first)?;
        let elements = graph.gather(self.data, 0, index)?;
        graph.reshape(elements, &dims)
    }
}
