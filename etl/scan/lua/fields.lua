-- Projects the hashes that pass.
-- KEYS, ARGV  as in filter.lua; the request's `shown` lists the positions of the fields to return
-- Result      a list of {key, value...}; a hash that has none of those fields counts as missing them

local shown, rows = request.shown, {}

local done = each_match(function(key, values)
  local row, found = {key}, #shown == 0
  for i = 1, #shown do
    row[i + 1] = values[shown[i]]
    found = found or row[i + 1]
  end
  if found then rows[#rows + 1] = row else missing = missing + 1 end
end)

return results(done, rows)
