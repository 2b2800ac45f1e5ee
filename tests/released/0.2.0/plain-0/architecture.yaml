{
 "reg_max": 4,
 "backbone": [
  [
   -1,
   1,
   "Conv",
   [
    8,
    3,
    2
   ]
  ],
  [
   -1,
   1,
   "Conv",
   [
    16,
    3,
    2
   ]
  ],
  [
   -1,
   1,
   "Conv",
   [
    16,
    3,
    2
   ]
  ],
  [
   -1,
   1,
   "C2f",
   [
    16
   ]
  ]
 ],
 "head": [
  [
   [
    3
   ],
   1,
   "Detect",
   [
    "nc"
   ]
  ]
 ],
 "scale": "",
 "nc": 10,
 "channels": 3
}
