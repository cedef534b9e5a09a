-- Counts and measures the hashes that pass, by group.
-- KEYS, ARGV  as in filter.lua; the request's `group` is a field's position, or 0 for one group of all, and
--             `measured` lists the positions of the fields to add up
-- Result      a list of {group, count, measure...}; a measure is {count, least, greatest, {term...}},
--             and its terms are decimal texts whose sum is the exact total

-- A slice has under 9,000 keys, so a sum of whole numbers of this many digits is exact in a double.
local MOST_DIGITS = 12
local by, measured, groups = request.group, request.measured, {}

local function measure(totals, text)
  local sign, whole, fraction, exponent = number_parts(text)
  if not sign then
    non_numbers = non_numbers + 1
    return
  end
  totals[1] = totals[1] + 1
  if not totals[2] or compare_numbers(text, totals[2]) < 0 then totals[2] = text end
  if not totals[3] or compare_numbers(text, totals[3]) > 0 then totals[3] = text end
  if #whole + #fraction > MOST_DIGITS then
    table.insert(totals[4], text)
  else
    local power = exponent - #fraction
    totals.sums[power] = (totals.sums[power] or 0) + tonumber(sign .. whole .. fraction)
  end
end

local done = each_match(function(_, values)
  local name = by == 0 and '' or values[by]
  if not name then
    missing = missing + 1
    return
  end
  local group = groups[name]
  if not group then
    group = {name, 0}
    for i = 1, #measured do group[i + 2] = {0, false, false, {}, sums = {}} end
    groups[name] = group
    spent = spent + 1 + 4 * #measured
  end
  group[2] = group[2] + 1
  for i = 1, #measured do
    local text = values[measured[i]]
    if text then measure(group[i + 2], text) else missing = missing + 1 end
    spent = spent + 3
  end
end)

local rows = {}
for _, group in pairs(groups) do
  for i = 3, #group do
    for power, sum in pairs(group[i].sums) do
      table.insert(group[i][4], string.format('%.0fe%d', sum, power))
    end
  end
  rows[#rows + 1] = group
end
return results(done, rows)
