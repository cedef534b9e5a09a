-- Exact comparisons. Lua's numbers are doubles, and its `<` on text follows the server's locale.
-- No keys, arguments or results: this file goes before each script.

local match, byte = string.match, string.byte
local LONGEST_NUMBER = 400

-- The sign, whole digits, fraction digits and exponent of a decimal number; nil for any other text.
local function number_parts(text)
  if #text > LONGEST_NUMBER then return nil end
  local sign, whole, fraction, rest = match(text, '^([+-]?)(%d*)%.?(%d*)(.*)$')
  if whole == '' and fraction == '' then return nil end
  if rest == '' then return sign, whole, fraction, 0 end
  local exponent = match(rest, '^[eE]([+-]?%d%d?%d?)$')
  if exponent then return sign, whole, fraction, tonumber(exponent) end
end

-- Negative, zero or positive, by bytes.
local function compare_text(a, b)
  for i = 1, math.min(#a, #b) do
    local difference = byte(a, i) - byte(b, i)
    if difference ~= 0 then return difference end
  end
  return #a - #b
end

-- A number as sign * 0.digits * 10^magnitude.
local function scientific(text)
  local sign, whole, fraction, exponent = number_parts(text)
  local zeros, digits = match(whole .. fraction, '^(0*)(.-)0*$')
  if digits == '' then return 0, 0, '' end
  return sign == '-' and -1 or 1, #whole - #zeros + exponent, digits
end

-- Negative, zero or positive. Doubles decide unless they tie.
local function compare_numbers(a, b)
  if a == b then return 0 end
  local x, y = tonumber(a), tonumber(b)
  if x ~= y then return x < y and -1 or 1 end
  local a_sign, a_magnitude, a_digits = scientific(a)
  local b_sign, b_magnitude, b_digits = scientific(b)
  if a_sign ~= b_sign then return a_sign - b_sign end
  if a_magnitude ~= b_magnitude then return a_sign * (a_magnitude - b_magnitude) end
  return a_sign * compare_text(a_digits, b_digits)
end
