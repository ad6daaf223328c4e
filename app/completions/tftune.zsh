#compdef tftune
local -a offers=(${(f)"$($words[1] complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
compadd -a offers || _files
