-- The action `lua.tailsift HOST PORT` asks tailsift about a request that a rule challenges. Unless the request
-- has a pass, it sets txn.tailsift_page or txn.tailsift_text. If tailsift is down or slow, it sets neither.

-- The other headers are passed on, since any may be the one that names the client.
local DROPPED = {
    "^connection$", "^content%-length$", "^expect$", "^host$", "^transfer%-encoding$", "^upgrade$",
    "^x%-forwarded%-host$", "^x%-forwarded%-uri$", "^x%-tailsift%-",
}

local function is_dropped(name)
    for _, pattern in ipairs(DROPPED) do
        if name:match(pattern) then return true end
    end
end

local function question(txn)
    local lines = {"GET /rules-only HTTP/1.1", "Host: tailsift", "Connection: close"}
    local function add(name, value)
        lines[#lines + 1] = name .. ": " .. (value or "")
    end
    for name, values in pairs(txn.http:req_get_headers()) do
        if not is_dropped(name) then
            for number = 0, #values do add(name, values[number]) end
        end
    end
    add("X-Forwarded-For", txn.f:src())
    add("X-Forwarded-Host", txn.f:req_fhdr("host"))
    add("X-Forwarded-Uri", txn.f:path())
    add("X-Tailsift-Action", "challenge")
    add("X-Tailsift-Extra-Bits", txn:get_var("txn.tailsift_extra_bits"))
    add("X-Tailsift-Page", "wanted")
    return table.concat(lines, "\r\n") .. "\r\n\r\n"
end

core.register_action("tailsift", {"http-req"}, function(txn, host, port)
    local socket = core.tcp()
    socket:settimeout(0.1)
    local answer = socket:connect(host, tonumber(port)) and socket:send(question(txn)) and socket:receive("*a")
    socket:close()
    local kind, body = (answer or ""):match("\r\nX%-Tailsift%-([PT]%a+): ([^\r]*)\r\n")
    if kind then
        txn:set_var("txn.tailsift_" .. kind:lower(), body)
    end
end, 2)
