"""Blanks credentials, cookies and tokens. No setting turns this off."""

import numpy as np

from flowsift.compute.kernels import be16, be32, constant, kernel, lower, matches, wide
from flowsift.data.masks.spans import blank, is_digit, is_letter, line_end


def _packed(words: str) -> np.ndarray:
    """Each word of up to seven letters as a number, and the bits that it takes."""
    return np.array([(int.from_bytes(w.encode()), 256 ** len(w) - 1) for w in words.split(",")])


_IN_SECRET_KEYS = _packed("pass,pwd,secret,token,key,auth,cookie,sess,sid,sig,cred,login,jwt")
_ENDING_SECRET_KEYS = _packed("user,sername,er_name,email,pw,pin,otp,code")
_COMMANDS = _packed("\0user,\0pass,\0acct,\0auth,\0apop,\0oper,\0login,nticate")
_SMTP_PROMPT, _REDIS_AUTH = constant(b"334 "), constant(b"auth\r\n$")
_MQTT, _SASL_PLAIN = constant(b"mq"), constant(b"\x05plain")
_ENDS_A_VALUE = constant(bytes(byte in b'&; "<}\r\n' or byte > 126 for byte in range(256)))
_COLON, _EQUALS, _CLOSING, _QUOTE, _SPACE, _SLASH, _AT = b':=>" /@'
_LONGEST_KEY, _SHORTEST_TOKEN = 40, 16


@kernel
def mask_secret_text(row: np.ndarray, end: int, separators: np.ndarray) -> None:
    """Values under telling names, login commands, and long runs of random letters."""
    for at in separators:
        byte = row[at]
        if byte == 10:
            _mask_command(row, at + 1, end)
        elif byte == _COLON or byte == _EQUALS or byte == _CLOSING:
            if _follows_secret_key(row, at):
                _mask_value(row, at, end)
            elif at + 2 < end and byte == _COLON and be16(row, at + 1) == 0x2F2F:
                _mask_url_login(row, at + 3, end)
    for at in range(_SHORTEST_TOKEN - 1, end, _SHORTEST_TOKEN):
        _mask_token(row, at, end)


@kernel
def mask_secret_packet(row: np.ndarray, at: int, end: int) -> None:
    """The logins of binary protocols: SNMP, LDAP, MQTT, PostgreSQL, SOCKS and AMQP."""
    if end - at < 6:
        return
    _mask_command(row, at, end)
    first, start = row[at], end
    if first == 0x30:
        _mask_ber_login(row, _ber_content(row, at, end), end)
    elif first == 0x10:
        name = at + 2 + (row[at + 1] > 127)
        if matches(row, name + 2, end, _MQTT):
            start = name + 6 + wide(row[name + 1])
    elif first == 0x70 and be32(row, at + 1) == end - at - 1:
        start = at + 5
    elif first == 1:
        password = at + 2 + wide(row[at + 1])
        if row[at + 1] and password < end and password + 1 + row[password] == end:
            start = at + 2
        elif end - at > 11 and be32(row, at + 7) == 0x000A000B:  # AMQP's Connection.StartOk
            start = at + 11
            while start < end and not matches(row, start, end, _SASL_PLAIN):
                start += 1
    blank(row, start, end, end)


@kernel
def _mask_ber_login(row: np.ndarray, at: int, end: int) -> None:
    """Both SNMP and LDAP open with a number. A community or a bind request follows it."""
    if at + 2 > end or row[at] != 2:
        return
    at += 2 + wide(row[at + 1])
    if at + 2 <= end and (row[at] == 4 or row[at] == 0x60):
        start = _ber_content(row, at, end)
        blank(row, start, start + wide(row[at + 1]) if row[at] == 4 else end, end)


@kernel
def _ber_content(row: np.ndarray, at: int, end: int) -> int:
    return min(at + 2 + max(wide(row[at + 1]) - 128, 0), end)


@kernel
def _ends_in(letters: int, words: np.ndarray) -> bool:
    found = False
    for word in range(len(words)):
        found |= letters & words[word, 1] == words[word, 0]
    return found


@kernel
def _is_word_byte(byte: int) -> bool:
    return is_letter(byte) or is_digit(byte) or byte == 45 or byte == 95


@kernel
def _mask_command(row: np.ndarray, at: int, end: int) -> None:
    """The arguments of a login command, which in IMAP follows a tag; or a prompt's answer."""
    is_imap_prompt = at + 1 < end and row[at] == 43 and row[at + 1] <= _SPACE
    if is_imap_prompt or matches(row, at, end, _SMTP_PROMPT):
        answer = line_end(row, at, end) + 2
        blank(row, answer, line_end(row, answer, end), end)
    elif matches(row, at, end, _REDIS_AUTH):
        at += len(_REDIS_AUTH) - 1
        while at < end and row[at] == 36:  # each argument is a line with its length, then itself
            argument = line_end(row, at, end) + 2
            at = line_end(row, argument, end) + 2
            blank(row, argument, at - 2, end)
    else:
        for _ in range(2):
            letters = wide(0)
            while at < end and (_is_word_byte(row[at]) or row[at] == 46):
                letters = letters << 8 | lower(row[at])
                at += 1
            if at == end or row[at] != _SPACE:
                return
            at += 1
            if _ends_in(letters, _COMMANDS):
                blank(row, at, line_end(row, at, end), end)
                return


@kernel
def _follows_secret_key(row: np.ndarray, at: int) -> bool:
    stop = at - (row[at - 1] == _SPACE)
    stop -= stop > 0 and (row[stop - 1] == _QUOTE or row[stop - 1] == 39 or row[stop - 1] == 93)
    start = stop
    while start > max(stop - _LONGEST_KEY, 0) and _is_word_byte(row[start - 1]):
        start -= 1
    if row[at] == _CLOSING and start and row[start - 1] == _SLASH:  # an XML element's end
        return False
    found, letters = False, wide(0)
    for place in range(start, stop):
        letters = letters << 8 | lower(row[place])
        found |= _ends_in(letters, _IN_SECRET_KEYS)
    return found or _ends_in(letters, _ENDING_SECRET_KEYS)


@kernel
def _mask_value(row: np.ndarray, at: int, end: int) -> None:
    """What follows the separator at `at`: a quoted value, a header's or prompt's, or a bare one."""
    is_header = row[at] == _COLON and row[at - 1] != _QUOTE
    start = at + 1 + (at + 1 < end and row[at + 1] == _SPACE)
    stop = start
    if is_header:
        stop = line_end(row, start, end)
    elif start < end and (row[start] == _QUOTE or row[start] == 39):
        start = stop = start + 1
        while stop < end and row[stop] != row[start - 1]:
            stop += 1 + (row[stop] == 92)
    elif row[at] == _CLOSING:
        while stop < end and row[stop] != 60:
            stop += 1
    else:
        while stop < end and not _ENDS_A_VALUE[row[stop]]:
            stop += 1
    blank(row, start, stop, end)


@kernel
def _mask_url_login(row: np.ndarray, start: int, end: int) -> None:
    stop = start
    while stop < end and row[stop] > _SPACE and row[stop] != _SLASH and row[stop] != _AT:
        stop += 1
    if stop < end and row[stop] == _AT:
        blank(row, start, stop, end)


@kernel
def _mask_token(row: np.ndarray, at: int, end: int) -> None:
    """The word around `at`, if it is long and mixes digits with letters as base64 or hex does."""
    start = stop = at
    if row[at] > 127 or (row[at - 1] > 127 and row[min(at + 1, end - 1)] > 127):
        return
    while stop < end and _is_word_byte(row[stop]):
        stop += 1
    while stop > at and start and _is_word_byte(row[start - 1]):
        start -= 1
    if stop - start >= _SHORTEST_TOKEN:
        has_digit = has_upper = has_lower = False
        for byte in row[start:stop]:
            has_digit |= is_digit(byte)
            has_upper |= 65 <= byte <= 90
            has_lower |= byte >= 97
        if has_digit and (has_upper & has_lower or stop - start >= 2 * _SHORTEST_TOKEN):
            blank(row, start, stop, end)
