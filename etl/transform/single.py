"""What a load does to each row, for one row. DuckDB is imported only for `expr` and `where`."""

from collections.abc import Callable, Collection, Iterable
from collections.abc import Mapping as Lookup
from typing import TYPE_CHECKING

from etl.errors import DataError, Problem
from etl.mapping.ids import row_id
from etl.mapping.model import Mapping
from etl.mapping.values import canonical, check_value, clean_text, default_value, is_json_null, read_value
from etl.transform.recipe import Needs, Recipe, lacks, not_loaded, unknown_id
from etl.transform.results import Results, Row
from etl.values.stored import identity_text

if TYPE_CHECKING:
    from etl.transform.expression import Expression

Texts = dict[str, str | None]
OtherRow = Callable[[str, str], Lookup[str, str | None] | None]
"""Gives a table's row by its id, or None. Raises LookupError if the table isn't loaded."""

_RECIPES_KEPT = 256
_recipes: dict[int, Recipe] = {}


def derive_row(
    mapping: Mapping,
    row: Lookup[str, str | None],
    other_row: OtherRow,
    *,
    given: Collection[str] = (),
    old: Lookup[str, str | None] | None = None,
    unknown: Collection[str] = (),
    results: Results | None = None,
) -> Texts | None:
    """The row of stored text with its defaults, lookups and expressions, or None if `where` drops it.

    Nested fields, and the lookup fields in `given`, stay as they are. `old` is the stored row, and `unknown`
    are the private fields that the write lacks. Raises DataError for a bad row.
    """
    recipe, known = _recipe(mapping), results or Results()
    texts = {name: row.get(name) or None for name in mapping.fields}

    def find(table: str, by: str) -> Lookup[str, str | None] | None:
        id = identity_text(texts[by] or "", mapping.fields[by].type)
        if table == mapping.table and id == row_id(mapping, texts):
            return texts
        return other_row(table, id) if id else None

    def is_lacking(needs: Needs) -> bool:
        return bool(needs.unset) or any(name in unknown for name in needs.private)

    def is_unknown(name: str) -> bool:
        return not mapping.fields[name].stored and is_lacking(recipe.needs([name]))

    def stays(expression: "Expression", what: str) -> bool:
        """Say whether a result that can't be worked out stands. It does if none of its inputs is touched."""
        if not recipe.reads_secrets(expression):
            return False
        if not is_lacking(needs := recipe.needs(expression.fields, expression.unset)):
            return False
        missing = [name for name in needs.private if name in unknown]
        touched = old is None or missing != needs.private or any(old[n] != texts[n] for n in needs.stored)
        if touched or needs.related:
            raise lacks(mapping, what, needs, missing)
        return True

    def result(expression: "Expression") -> str | None:
        return known.of(expression, texts, secret=recipe.reads_secrets(expression))

    def bad(name: str, text: str | None, reason: str) -> DataError:
        return _bad(name, None if name in recipe.secret else text, reason)

    def work_out(name: str) -> str | None:
        field, text = mapping.fields[name], texts[name]
        if is_unknown(name):
            return None
        if expression := recipe.expressions.get(name):
            if field.stored and stays(expression, f"the field {name}"):
                return (old or {})[name]
            try:
                text = result(expression)
            except ValueError as error:
                raise _bad(name, None, f"its expr {error}") from None
            text = text and clean_text(text, Mapping("", (), {}))
        elif name in recipe.lookups and name not in given:
            table, target = recipe.lookups[name]
            try:
                text = (find(table, field.by or "") or {}).get(target)
            except LookupError:
                if not field.optional:
                    raise not_loaded(mapping, name, table) from None
                text = None
        else:
            return text or (field.default and default_value(field, mapping)) or None
        try:
            if not text or is_json_null(text, field):
                return default_value(field, mapping)
            return read_value(text, canonical(field), mapping)
        except ValueError as error:
            reason = f"is not a valid {field.type}" if name in recipe.secret else str(error)
            raise bad(name, text, reason) from None

    for name in recipe.before_where:
        if name not in recipe.plain:
            texts[name] = work_out(name)
    if (where := recipe.where) and not stays(where, "the where"):
        try:
            if result(where) != "true":
                return None
        except ValueError as error:
            raise _bad(None, None, f"the mapping's where {error}") from None
    for name in recipe.after_where:
        if name not in recipe.plain:
            texts[name] = work_out(name)
    for name, field in recipe.checked.items():
        try:
            if not is_unknown(name):
                check_value(texts[name], field, mapping)
        except ValueError as error:
            raise bad(name, texts[name], str(error)) from None
        if field.references and texts[name] is not None:
            try:
                found = find(field.references, name)
            except LookupError:
                raise not_loaded(mapping, name, field.references) from None
            if found is None:
                raise bad(name, texts[name], unknown_id(field.references))
    return texts


def prepared_results(mapping: Mapping, rows: Collection[Row]) -> Results:
    """Compute together the results that `derive_row` will probably need for these rows.

    It is a guess, since a lookup or a default may yet change an input. Such a row is computed alone.
    """
    recipe, results = _recipe(mapping), Results()
    if len(rows) > 1 and (recipe.expressions or recipe.where):
        guesses = [dict(row) for row in rows]
        for name in recipe.order:
            if (expression := recipe.expressions.get(name)) and not expression.unset:
                for guess, text in zip(guesses, results.prepare(expression, guesses), strict=True):
                    guess[name] = text
        if recipe.where:
            results.prepare(recipe.where, guesses)
    return results


def prepare_output_where(mapping: Mapping, output: str, rows: Iterable[Row], results: Results) -> None:
    """Compute together what `meets_output_where` will need for these rows."""
    if mapping.outputs[output].where and len(some := [*rows]) > 1:
        results.prepare(_recipe(mapping).output_where(output), some)


def meets_output_where(mapping: Mapping, output: str, row: Row, results: Results) -> bool:
    """Return whether a row meets an output's `where`, if it has one. Raises ValueError if that fails."""
    if not mapping.outputs[output].where:
        return True
    return results.of(_recipe(mapping).output_where(output), row) == "true"


def needs_of(mapping: Mapping, fields: Collection[str]) -> Needs:
    """Return what it takes to know these fields."""
    return _recipe(mapping).needs(fields)


def private_fields_fed_by(mapping: Mapping, fields: Collection[str]) -> set[str]:
    """Return the private fields that are among these, or are worked out from them."""
    return _recipe(mapping).ahead(fields).intersection(mapping.private_fields)


def lacks_any(mapping: Mapping, fields: Collection[str], unknown: Collection[str]) -> bool:
    """Return whether any of these fields needs a variable, or one of the `unknown` private fields."""
    needs = needs_of(mapping, fields)
    return bool(needs.unset or set(needs.private) & set(unknown))


def _recipe(mapping: Mapping) -> Recipe:
    # A mapping isn't hashable. Its recipe keeps it alive, so no other can take over its id().
    if not (recipe := _recipes.get(id(mapping))):
        if len(_recipes) >= _RECIPES_KEPT:
            _recipes.clear()
        recipe = _recipes[id(mapping)] = Recipe(mapping)
    return recipe


def _bad(name: str | None, text: str | None, reason: str) -> DataError:
    what = str(Problem(reason, value=text))
    return DataError(f"{name}: {what}" if name else what, hint="Nothing was written.")
